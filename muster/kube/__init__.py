"""The transport to a real kube-apiserver: Muster's ApiServer RPCs, answered with Kubernetes' REST API."""
