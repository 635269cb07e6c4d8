"""Where components run: in Ray actors (`launcher/`), or all in one process in virtual time."""
