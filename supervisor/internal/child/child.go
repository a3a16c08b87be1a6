// Package child follows one run of a jailed program, from its start to the report of how it ended.
// It trusts neither the program nor what that writes.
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
	"quoll/supervisor/internal/jailer"
)

// A Child is one run of a program. A restart makes a new Child.
type Child struct {
	plan.Program
	Process *jailer.Process

	// Changes carries changes of settings to the child. A send ends when the child asks for one.
	Changes chan []byte

	// Exited is closed once State and LastErrors are set.
	Exited chan struct{}
	State  *os.ProcessState
	// LastErrors are the last error lines that the child wrote. They are its own words, and may be lies.
	LastErrors string

	callNames []string
	violation atomic.Pointer[string]
}

// New returns a Child for one of the plan's programs. It starts nothing.
func New(p *plan.Plan, program plan.Program) *Child {
	return &Child{Program: program, callNames: p.CallNames, Changes: make(chan []byte), Exited: make(chan struct{})}
}

// Start runs the child in its jail, and copies its output to the log.
func (c *Child) Start(spec jailer.Spec, log logs.Logger) error {
	output, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	spec.Program = c.Program
	spec.Output = childEnd
	c.Process, err = jailer.Start(spec)
	_ = childEnd.Close()
	if err != nil {
		lastErrors := journal.Relay(log, c.Role, output)
		_ = output.Close()
		return fmt.Errorf("cannot start %s in its jail: %w%s", c.Role, err, Indent(lastErrors))
	}
	go c.wait(output, log)
	return nil
}

func (c *Child) wait(output *os.File, log logs.Logger) {
	defer close(c.Exited)
	defer output.Close()
	lastErrors := make(chan string)
	go func() { lastErrors <- journal.Relay(log, c.Role, output) }()
	c.State, _ = c.Process.Wait() // This cannot fail: we are its parent, and the only one to wait.
	c.LastErrors = <-lastErrors
}

// Violated records that the child is being killed for a system call. It is a part of jailer.Handler.
func (c *Child) Violated(call int) {
	name := fmt.Sprint("number ", call)
	if call >= 0 && call < len(c.callNames) && c.callNames[call] != "" {
		name = c.callNames[call]
	}
	text := fmt.Sprintf("%s was killed for the system call %s, which %s does not allow with those arguments",
		c.Role, name, c.Jail.Policy)
	c.violation.Store(&text)
}

// Violation describes the system call for which the child was killed. It is empty if there was none.
func (c *Child) Violation() string {
	if text := c.violation.Load(); text != nil {
		return *text
	}
	return ""
}

// Kill returns once the child has ended.
func (c *Child) Kill() {
	_ = c.Process.Kill() // It may have ended already.
	<-c.Exited
}

// ExitReason says how the child ended. Call it only once Exited is closed.
func (c *Child) ExitReason() string {
	if violation := c.Violation(); violation != "" {
		return violation
	}
	return fmt.Sprintf("%s ended (%s)%s", c.Role, c.State, Indent(c.LastErrors))
}

// Indent formats lines to be appended to a message, each on a line of its own.
func Indent(lines string) string {
	if lines == "" {
		return ""
	}
	return "\n  " + strings.ReplaceAll(lines, "\n", "\n  ")
}

// InheritedFiles wraps the descriptors that the quoll command opened for a program.
func InheritedFiles(program plan.Program) []spawn.File {
	files := make([]spawn.File, len(program.Files))
	for i, descriptor := range program.Files {
		files[i] = spawn.File{Name: descriptor.Name, File: os.NewFile(uintptr(descriptor.Number), descriptor.Name)}
	}
	return files
}
