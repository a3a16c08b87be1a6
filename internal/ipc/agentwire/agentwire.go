// Package agentwire has what both ends of agent.capnp must agree on beside its messages: their size limits,
// how the guest finds its devices, and how the most frequent messages are sent. It checks nothing: on the
// host, vmmd's package guest does.
package agentwire

import (
	"fmt"
	"io"

	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

const (
	// MaxRequest has room for the longest command line that Linux runs.
	MaxRequest = 4 << 20

	// MaxChunk bounds the bytes in an Input or an Output.
	MaxChunk = 60 << 10

	// MaxMessage bounds every message but a Request.
	MaxMessage = MaxChunk + 1<<10

	// StdinWindow is how much stdin may be on its way to a command.
	StdinWindow = 256 << 10
)

// How the agent finds its devices: the names of the wires' ports, and the disks' serial numbers.
const (
	AgentPort     = "agent"
	FilesPort     = "files"
	ImageSerial   = "image"
	DiskSerial    = "disk"
	ModulesSerial = "modules"
	WindowSerial  = "window"
)

// VsockArgument on the kernel's command line says that the wires are vsock connections to the host.
const VsockArgument = "quoll.vsock"

// EmulatedArgument on the kernel's command line says that one thread of the host runs the guest's CPUs in turns.
const EmulatedArgument = "quoll.emulated"

// LargeFramesArgument on the kernel's command line lets the guest send packets of guestnet.SendMTU.
const LargeFramesArgument = "quoll.largeframes"

// VsockPort returns the host's vsock port for a wire, or zero if there is no such wire.
func VsockPort(name string) uint32 {
	switch name {
	case AgentPort:
		return 1
	case FilesPort:
		return 2
	default:
		return 0
	}
}

// VolumeSerial returns the serial number of a VM's Nth volume.
func VolumeSerial(number int) string { return fmt.Sprint("volume", number) }

// ExecWire returns the wire for the Inputs and Outputs that follow a Command.
func ExecWire(stream io.ReadWriter) *link.Wire { return link.NewWire(stream, MaxMessage) }

// Resize makes an Input say that the terminal has a new size.
func Resize(rows, columns uint16) func(agent.Input) error {
	return func(i agent.Input) error {
		i.SetResize()
		i.Resize().SetRows(rows)
		i.Resize().SetColumns(columns)
		return nil
	}
}

// SendData sends a command's output.
func SendData(w *link.Wire, channel agent.Channel, data []byte) error {
	return link.Send(w, agent.NewRootOutput, func(o agent.Output) error {
		o.SetData()
		o.Data().SetChannel(channel)
		return o.Data().SetBytes(data)
	})
}

// SendConsumed says that a command has taken count bytes of stdin, which makes room for as many more.
func SendConsumed(w *link.Wire, count uint32) error {
	return link.Send(w, agent.NewRootOutput, func(o agent.Output) error {
		o.SetConsumed(count)
		return nil
	})
}

// SendExit sends a command's last message.
func SendExit(w *link.Wire, status uint8, failure string) error {
	return link.Send(w, agent.NewRootOutput, func(o agent.Output) error {
		o.SetExit()
		o.Exit().SetStatus(status)
		return o.Exit().SetError(failure)
	})
}

// CABundles are where systems keep their CAs, the most usual first.
var CABundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// DefaultPath is the PATH of a command in an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// OwnProgram runs the guest's agent for any user, if it is a Command's first argument.
const OwnProgram = "/proc/self/exe"

// SSHArgument has the guest's agent serve one ssh connection on its stdin and stdout.
const SSHArgument = "serve-ssh"

// The events that whoever has started a session is told of. All but the first come only while it has no viewer.
const (
	SessionReady   = 'r' // It can be joined.
	SessionBell    = 'b'
	SessionWaits   = 'w' // It has drawn nothing for a while.
	SessionHasLink = 'l'
)

// TakenOver is the failure in the exit that a session's viewer gets when another joins.
const TakenOver = "another terminal has taken over"
