// Package jailer starts a process in its jail, and answers the system calls that the jail's seccomp filter
// sends to the supervisor. It assumes that the process has been taken over.
package jailer

import (
	"net/netip"
	"os"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// A Spec describes a process to start.
type Spec struct {
	Launcher string
	Program  plan.Program
	Args     []string
	Files    []spawn.File
	Output   *os.File
	Handler  Handler

	// DiesWithParent has the kernel kill the process when the supervisor ends.
	DiesWithParent bool

	// Lifeline, if set, is both ends of a pipe. The kernel kills the process when either end's last
	// holder closes it. The process holds neither, so it cannot prevent that.
	Lifeline []*os.File
}

// A Handler decides a jailed process's connects, and is told of what was refused. Its methods must not block.
type Handler interface {
	// TakeWire returns the socket that the process gets for connecting to a name, or nil to refuse.
	// The caller closes it.
	TakeWire(name string) *os.File

	// Permits reports whether the process may be connected to dst.
	Permits(dst netip.AddrPort, udp bool) bool

	// Refused is told of each connect that was refused.
	Refused(target string)

	// Violated is told of an unlisted call, just before the process is killed for it.
	Violated(call int)
}

// A Process is running in a jail.
type Process struct {
	*os.Process

	// LandlockABI and Namespaces are the layers in force beside seccomp.
	LandlockABI uint8
	Namespaces  []string

	// NoNamespaces says why the process lacks namespaces that its policy asks for.
	NoNamespaces string
}
