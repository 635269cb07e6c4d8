"""`muster capacity`: the smallest pool that keeps a wait."""
