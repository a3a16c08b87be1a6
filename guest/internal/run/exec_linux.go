package run

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
)

// terminalBacklog is more than the kernel buffers for a terminal.
const terminalBacklog = 128 << 10

// Exec runs a command for the host, and returns when it has exited and its output has been sent.
func Exec(wire *link.Wire, command agent.Command, defaults Defaults, reaper *Reaper) {
	p, status, err := start(command, defaults, reaper)
	if err != nil {
		_ = agentwire.SendExit(wire, status, err.Error()) // Here and below, a host that has gone needs no answer.
		return
	}
	var outputs sync.WaitGroup
	for channel, file := range p.outputs {
		outputs.Go(func() { p.forward(wire, agent.Channel(channel), file) })
	}
	go p.obey(wire, reaper)

	ended := <-p.exited
	for _, file := range p.outputs {
		_ = file.SetReadDeadline(time.Now())
	}
	outputs.Wait()
	if status = uint8(ended.ExitStatus()); ended.Signaled() {
		status = 128 + uint8(ended.Signal())
	}
	_ = agentwire.SendExit(wire, status, explain(status))

	if !p.terminal {
		_ = p.stdin.Close()
	}
	// Whatever the command left running may go on writing, to nobody.
	for _, file := range p.outputs {
		go func() {
			_ = file.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, file)
			_ = file.Close()
		}()
	}
}

// lastOOMKills is the kernel's count of them when a command was last killed.
var lastOOMKills atomic.Int64

// explain says if a command, or the program that it was waiting for, seems to have been killed for its memory.
func explain(status uint8) string {
	if status != 128+uint8(unix.SIGKILL) {
		return ""
	}
	var kills int64
	counts, _ := os.ReadFile("/proc/vmstat") // Then there were none.
	_, count, _ := strings.Cut(string(counts), "\noom_kill ")
	if _, _ = fmt.Sscan(count, &kills); lastOOMKills.Swap(kills) == kills {
		return ""
	}
	return "the guest ran out of memory, and its kernel killed a program; give it more with --memory"
}

// forward sends output until the command exits, which a deadline signals, and then what it left in
// the kernel's buffer. It does not wait for the end of the stream: a background process may hold it.
func (p *process) forward(wire *link.Wire, channel agent.Channel, file *os.File) {
	buffer := make([]byte, agentwire.MaxChunk)
	for {
		n, err := file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return
		}
		_ = agentwire.SendData(wire, channel, buffer[:n])
	}
	control(file, func(fd int) {
		left := terminalBacklog
		if !p.terminal {
			left, _ = unix.IoctlGetInt(fd, unix.TIOCINQ)
		}
		for left > 0 {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EINTR) {
				continue
			} else if n <= 0 {
				return
			}
			left -= n
			_ = agentwire.SendData(wire, channel, buffer[:n])
		}
	})
}

// obey acts on the host's Inputs. It never waits for the command, so signals always get through.
func (p *process) obey(wire *link.Wire, reaper *Reaper) {
	input := newQueue()
	go p.feed(wire, input)
	defer input.end()
	for {
		message, err := link.Receive(wire, agent.ReadRootInput)
		if err != nil {
			reaper.signal(p.pid, unix.SIGHUP, true)
			return
		}
		switch message.Which() {
		case agent.Input_Which_stdin:
			data, _ := message.Stdin()
			input.add(data)
		case agent.Input_Which_endStdin:
			input.end()
		case agent.Input_Which_signal:
			// As from a terminal, except for the two whose meaning is the program's own.
			name, _ := message.Signal()
			signal := unix.SignalNum(name)
			reaper.signal(p.pid, signal, signal != unix.SIGUSR1 && signal != unix.SIGUSR2)
		case agent.Input_Which_resize:
			p.resize(message.Resize().Rows(), message.Resize().Columns())
		case agent.Input_Which_abandon:
			if channel := int(message.Abandon()); channel < len(p.outputs) {
				_ = p.outputs[channel].Close()
			}
		}
	}
}

func (p *process) feed(wire *link.Wire, input *queue) {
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

// A queue holds stdin that the command has not read. The host keeps it within agentwire.StdinWindow.
type queue struct {
	changed *sync.Cond
	data    []byte
	ended   bool
}

func newQueue() *queue { return &queue{changed: sync.NewCond(&sync.Mutex{})} }

func (q *queue) add(data []byte) { q.update(func() { q.data = append(q.data, data...) }) }

func (q *queue) end() { q.update(func() { q.ended = true }) }

func (q *queue) update(change func()) {
	q.changed.L.Lock()
	defer q.changed.L.Unlock()
	change()
	q.changed.Signal()
}

// next returns all that has been added, or nil at the end.
func (q *queue) next() (data []byte) {
	q.changed.L.Lock()
	defer q.changed.L.Unlock()
	for len(q.data) == 0 && !q.ended {
		q.changed.Wait()
	}
	data, q.data = q.data, nil
	return data
}
