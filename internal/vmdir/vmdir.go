// Package vmdir names the files in a VM's directory that both the quoll command and the supervisor use.
// No jailed process can reach that directory.
package vmdir

// The files in a VM's directory.
const (
	SocketName = "control.sock"
	LogName    = "log"
	OutputName = "output"

	// DiskName is the name of a kept VM's disk. A directory that has one is never removed unasked.
	DiskName = "disk.img"

	// EphemeralDiskName names an ephemeral VM's disk while it starts, for a hypervisor that must open it.
	EphemeralDiskName = "passing.img"

	// PidLockName is a file that the supervisor keeps locked, so that the kernel can say which process it is.
	PidLockName = "pid.lock"
)

// The suffixes of the files that lie beside a file of lines, such as a journal or a log.
const (
	// RotatedSuffix names the file as it was when it last became full.
	RotatedSuffix = ".1"

	// KeptSuffix names the selection of lines that is kept from before that.
	KeptSuffix = ".kept"

	// NewKeptSuffix names the next such selection while it is being written.
	NewKeptSuffix = KeptSuffix + ".new"

	// LedgerSuffix names the ledger of tokens that lies beside a journal.
	LedgerSuffix = ".usage"

	// NewLedgerSuffix names a ledger while it is being condensed.
	NewLedgerSuffix = LedgerSuffix + ".new"
)
