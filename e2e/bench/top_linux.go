package main

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/creack/pty"
)

// top measures what `quoll top` takes of one core, on a terminal that has room for all of 30 running VMs.
func (b *bench) top() (err error) {
	// A period is as long as top takes to ask every VM again.
	const count, settle, period = 30, 3 * time.Second, 22 * time.Second
	var names []string
	defer func() { err = errors.Join(err, b.quoll(append([]string{"rm", "-f"}, names...)...)()) }()
	for len(names) < count {
		name := fmt.Sprint("top", len(names))
		names = append(names, name)
		if err := sequence(b.quoll("create", name), b.quoll("start", name))(); err != nil {
			return err
		}
	}
	cmd := b.command(b.quollPath(), "top")
	cmd.Env = append(cmd.Env, "TERM=xterm-256color", "LANG=C.UTF-8")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 120})
	if err != nil {
		return err
	}
	defer terminal.Close()
	go func() { _, _ = io.Copy(io.Discard, terminal) }() // It ends with the terminal.
	defer func() { err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) }()
	time.Sleep(settle)

	r := row{work: fmt.Sprint("CPU of top, with ", count, " VMs"), peer: "one core", unit: "s", target: 0.02}
	for range b.rounds {
		before := cpuSeconds(cmd.Process.Pid)
		time.Sleep(period)
		r.ours = append(r.ours, cpuSeconds(cmd.Process.Pid)-before)
		r.theirs = append(r.theirs, period.Seconds())
	}
	b.rows = append(b.rows, r)
	return nil
}
