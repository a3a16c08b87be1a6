// Package child is one run of a jailed program, from its start to the account of its end.
package child

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"quoll/internal/journal"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/jail"
)

// A Child is not trusted, and nor is its Tail.
type Child struct {
	plan.Program
	Process   *jail.Process
	Violation atomic.Pointer[string]
	Changes   chan []byte // a send ends when the child asks for one
	callNames []string
	Exited    chan struct{} // closes after the two below are set
	State     *os.ProcessState
	Tail      string
}

// New starts nothing.
func New(p *plan.Plan, program plan.Program) *Child {
	return &Child{Program: program, callNames: p.CallNames, Changes: make(chan []byte), Exited: make(chan struct{})}
}

// Start runs the child, with its output going to the log.
func (c *Child) Start(spec jail.Spec, log logs.Logger) error {
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	spec.Program, spec.Output = c.Program, input
	c.Process, err = jail.Start(spec)
	_ = input.Close()
	if err != nil {
		said := journal.Relay(log, c.Role, output)
		_ = output.Close()
		return fmt.Errorf("cannot start %s in its jail: %w%s", c.Role, err, Below(said))
	}
	go func() {
		defer close(c.Exited)
		defer output.Close()
		tail := make(chan string)
		go func() { tail <- journal.Relay(log, c.Role, output) }()
		c.State, _ = c.Process.Wait() // We are its parent, and the only one to wait.
		c.Tail = <-tail
	}()
	return nil
}

// Violated implements jail.Warden.
func (c *Child) Violated(call int) {
	name := fmt.Sprint("number ", call)
	if call >= 0 && call < len(c.callNames) && c.callNames[call] != "" {
		name = c.callNames[call]
	}
	text := fmt.Sprintf("%s was killed for the system call %s, which %s does not allow with those arguments",
		c.Role, name, c.Jail.Policy)
	c.Violation.Store(&text)
}

// Kill returns once the child has ended.
func (c *Child) Kill() {
	_ = c.Process.Kill() // It may have ended already.
	<-c.Exited
}

// Fate says how a child that has exited came to.
func (c *Child) Fate() string {
	if violation := c.Violation.Load(); violation != nil {
		return *violation
	}
	return fmt.Sprintf("%s ended (%s)%s", c.Role, c.State, Below(c.Tail))
}

// Below indents lines under a message.
func Below(lines string) string {
	if lines == "" {
		return ""
	}
	return "\n  " + strings.ReplaceAll(lines, "\n", "\n  ")
}

// Inherited wraps the descriptors that the quoll command opened for a program.
func Inherited(program plan.Program) []spawn.File {
	files := make([]spawn.File, len(program.Files))
	for i, d := range program.Files {
		files[i] = spawn.File{Name: d.Name, File: os.NewFile(uintptr(d.Number), d.Name)}
	}
	return files
}
