"""What kube-controller-manager and a CSI driver do for volumes."""
