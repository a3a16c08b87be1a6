package run

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// terminalBacklog is more than the kernel buffers for a terminal.
const terminalBacklog = 128 << 10

// Exec runs a command for the host, and returns when it has exited and its output has been sent.
// Here and below, what cannot be sent is dropped: the host has gone, and needs no answer.
func Exec(wire *link.Wire, command agent.Command, defaults Defaults, reaper *Reaper) {
	p, status, err := start(command, defaults, reaper)
	if err != nil {
		_ = agentwire.SendExit(wire, status, err.Error())
		return
	}
	var outputs sync.WaitGroup
	for channel, file := range p.outputs {
		send := func(data []byte) { _ = agentwire.SendData(wire, agent.Channel(channel), data) }
		outputs.Go(func() { p.read(file, send) })
	}
	go p.handleInputs(wire, reaper)

	status = ShellStatus(<-p.exited)
	if p.asInit != nil && status == statusSignalled+uint8(unix.SIGINT) {
		status = 0 // That is how the kernel ends a namespace's init that has powered off.
	}
	for _, file := range p.outputs {
		_ = file.SetReadDeadline(time.Now()) // It fails only for an output that the host has abandoned.
	}
	outputs.Wait()
	_ = agentwire.SendExit(wire, status, explainKill(status))

	if !p.terminal {
		_ = p.stdin.Close() // It may be closed already.
	}
	for _, file := range p.outputs {
		go discardOutput(file)
	}
}

// statusSignalled plus a signal's number is the status of a command that the signal has killed, as in a shell.
const statusSignalled = 128

// ShellStatus returns a process's status as a shell gives it.
func ShellStatus(status syscall.WaitStatus) uint8 {
	if status.Signaled() {
		return statusSignalled + uint8(status.Signal())
	}
	return uint8(status.ExitStatus())
}

// discardOutput lets whatever a command has left running go on writing. An error only means that nothing does.
func discardOutput(file *os.File) {
	defer file.Close()
	_ = file.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, file)
}

// lastOOMKills is the kernel's count of them when a command was last killed.
var lastOOMKills atomic.Int64

// explainKill says if a command, or the program that it was waiting for, seems to have been killed for its memory.
func explainKill(status uint8) string {
	if status != statusSignalled+uint8(unix.SIGKILL) {
		return ""
	}
	kills := countOOMKills()
	if lastOOMKills.Swap(kills) == kills {
		return ""
	}
	return "the guest ran out of memory, and its kernel killed a program; give it more with --memory"
}

// countOOMKills returns zero if the kernel does not say.
func countOOMKills() int64 {
	counters, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(counters), "\noom_kill ")
	value, _, _ := strings.Cut(rest, "\n")
	kills, _ := strconv.ParseInt(value, 10, 64)
	return kills
}

// read gives use the output until the command exits, which a deadline signals, and then what it left in
// the kernel's buffer. It does not wait for the end of the stream: a background process may hold it.
func (p *process) read(file *os.File, use func([]byte)) {
	buffer := make([]byte, agentwire.MaxChunk)
	for {
		n, err := file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return
		}
		use(buffer[:n])
	}
	withFD(file, func(fd int) {
		left := terminalBacklog
		if !p.terminal {
			left, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) // It fails only if there is nothing left.
		}
		for left > 0 {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if n <= 0 {
				return
			}
			left -= n
			use(buffer[:n])
		}
	})
}

// handleInputs acts on the host's Inputs. It never waits for the command, so signals always get through.
func (p *process) handleInputs(wire *link.Wire, reaper *Reaper) {
	input := newStdinQueue()
	go p.feedStdin(wire, input)
	defer input.end()
	for {
		message, err := link.Receive(wire, agent.ReadRootInput)
		if err != nil {
			reaper.signalGroup(p.pid, unix.SIGHUP)
			return
		}
		switch message.Which() {
		case agent.Input_Which_stdin:
			data, _ := message.Stdin() // The host is trusted.
			input.add(data)
		case agent.Input_Which_endStdin:
			input.end()
		case agent.Input_Which_signal:
			name, _ := message.Signal() // The host is trusted.
			p.signal(unix.SignalNum(name), reaper)
		case agent.Input_Which_resize:
			p.resize(message.Resize().Rows(), message.Resize().Columns())
		case agent.Input_Which_abandon:
			if channel := int(message.Abandon()); channel < len(p.outputs) {
				_ = p.outputs[channel].Close() // It may be closed already.
			}
		}
	}
}

// signal reaches the command's whole group, as a terminal's signals do, except for the two whose meaning is the
// program's own.
func (p *process) signal(signal syscall.Signal, reaper *Reaper) {
	if p.asInit != nil {
		if signal == unix.SIGTERM {
			signal = p.asInit.signalToStop()
		}
		reaper.signal(p.pid, signal)
		return
	}
	if signal == unix.SIGKILL && p.terminal {
		p.signalForeground(signal) // Its leader cannot pass that on.
	}
	if signal == unix.SIGUSR1 || signal == unix.SIGUSR2 {
		reaper.signal(p.pid, signal)
	} else {
		reaper.signalGroup(p.pid, signal)
	}
}

// feedStdin ignores the errors of ending the input, which mean that the command has closed its stdin.
func (p *process) feedStdin(wire *link.Wire, input *stdinQueue) {
	const endOfFile = "\x04"
	midLine := false
	for data := input.next(); data != nil; data = input.next() {
		if _, err := p.stdin.Write(data); err != nil {
			return // The command has closed its stdin, so the host need read no more.
		}
		midLine = data[len(data)-1] != '\n'
		_ = agentwire.SendConsumed(wire, uint32(len(data)))
	}
	switch {
	case !p.terminal:
		_ = p.stdin.Close()
	case midLine:
		_, _ = p.stdin.WriteString(endOfFile + endOfFile) // The first only ends the line.
	default:
		_, _ = p.stdin.WriteString(endOfFile)
	}
}

// A stdinQueue holds stdin that the command has not read. The host keeps it within agentwire.StdinWindow.
type stdinQueue struct {
	mu      sync.Mutex
	changed *sync.Cond
	data    []byte
	ended   bool
}

func newStdinQueue() *stdinQueue {
	q := &stdinQueue{}
	q.changed = sync.NewCond(&q.mu)
	return q
}

func (q *stdinQueue) add(data []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.data = append(q.data, data...)
	q.changed.Signal()
}

func (q *stdinQueue) end() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = true
	q.changed.Signal()
}

// next waits for data and returns all that there is, or nil at the end.
func (q *stdinQueue) next() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.data) == 0 && !q.ended {
		q.changed.Wait()
	}
	data := q.data
	q.data = nil
	return data
}
