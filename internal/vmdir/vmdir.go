// Package vmdir names the files in a VM's directory that both the quoll command and the VM's processes use.
package vmdir

// What the supervisor keeps in a VM's folder.
const (
	SocketName = "control.sock"
	LogName    = "log"
	OutputName = "output"

	// DiskName is that of a kept VM's disk. A folder that has one is never removed unasked.
	DiskName = "disk.img"

	// PidLockName is a file on which it holds a lock, so that the kernel can say which process it is.
	PidLockName = "pid.lock"
)

// KeptSuffix names the file that has what is kept of a journal's or a log's oldest lines.
const KeptSuffix = ".kept"
