package vm

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"quoll/schemas/logs"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/jail"
	"quoll/supervisor/internal/journal"
)

// A child is one run of a jailed program.
type child struct {
	program   plan.Program
	callNames []string
	process   *jail.Process
	violation atomic.Pointer[string]
	changes   chan []byte // a send ends when the child asks for one

	exited chan struct{} // closes after the two below are set
	state  *os.ProcessState
	tail   string
}

func newChild(p *plan.Plan, program plan.Program) *child {
	return &child{program: program, callNames: p.CallNames, changes: make(chan []byte), exited: make(chan struct{})}
}

// start runs the child, with its output going to the log.
func (c *child) start(spec jail.Spec, log logs.Logger) error {
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	spec.Program, spec.Output = c.program, input
	c.process, err = jail.Start(spec)
	_ = input.Close()
	if err != nil {
		said := journal.Relay(log, c.program.Role, output)
		_ = output.Close()
		return fmt.Errorf("cannot start %s in its jail: %w%s", c.program.Role, err, below(said))
	}
	go func() {
		defer close(c.exited)
		defer output.Close()
		tail := make(chan string)
		go func() { tail <- journal.Relay(log, c.program.Role, output) }()
		c.state, _ = c.process.Wait() // We are its parent, and the only one to wait.
		c.tail = <-tail
	}()
	return nil
}

// Violated implements jail.Warden.
func (c *child) Violated(call int) {
	name := fmt.Sprint("number ", call)
	if call >= 0 && call < len(c.callNames) && c.callNames[call] != "" {
		name = c.callNames[call]
	}
	text := fmt.Sprintf("%s was killed for the system call %s, which %s does not allow with those arguments",
		c.program.Role, name, c.program.Jail.Policy)
	c.violation.Store(&text)
}

// kill returns once the child has ended.
func (c *child) kill() {
	_ = c.process.Kill() // It may have ended already.
	<-c.exited
}

// fate says how a child that has exited came to.
func (c *child) fate() string {
	if violation := c.violation.Load(); violation != nil {
		return *violation
	}
	return fmt.Sprintf("%s ended (%s)%s", c.program.Role, c.state, below(c.tail))
}

// below indents lines under a message.
func below(lines string) string {
	if lines == "" {
		return ""
	}
	return "\n  " + strings.ReplaceAll(lines, "\n", "\n  ")
}

// inherited wraps the descriptors that the quoll command opened for a program.
func inherited(program plan.Program) []plan.File {
	files := make([]plan.File, len(program.Files))
	for i, d := range program.Files {
		files[i] = plan.File{Name: d.Name, File: os.NewFile(uintptr(d.Number), d.Name)}
	}
	return files
}
