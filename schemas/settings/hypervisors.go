package settings

// The values of Vmmd.Hypervisor.
const (
	QEMU            = "qemu"
	CloudHypervisor = "cloud-hypervisor"
	VZ              = "vz"
	// QEMUVhostUser is QEMU with the NIC that Cloud Hypervisor needs, so that it can be tested without KVM.
	QEMUVhostUser = "qemu-vhost-user"
)
