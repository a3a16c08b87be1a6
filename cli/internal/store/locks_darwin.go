package store

// hypervisorLocksCollide is always true: Virtualization.framework refuses a disk that another descriptor has locked.
func hypervisorLocksCollide(string) bool { return true }
