package sshserver

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/run"
)

// drainTimeout bounds the wait for a terminal's last output, since a program in the background may keep it open.
const drainTimeout = time.Second

// A session is one shell, command or sftp server.
type session struct {
	channel ssh.Channel

	// terminalType is empty unless the client has asked for a terminal.
	terminalType string
	size         pty.Winsize
	terminal     *os.File

	isStarted bool
	process   *os.Process
}

// serve returns when the client has closed the channel.
func (s *session) serve(requests <-chan *ssh.Request) {
	for request := range requests {
		finish, ok := s.handle(request)
		_ = request.Reply(ok, nil) // The client may have gone.
		if finish != nil {
			go s.exitAfter(finish)
		}
	}
	if s.terminal != nil {
		_ = s.process.Signal(unix.SIGHUP) // It has usually ended.
	}
}

// handle refuses variables, and forwarding of the user's agent and display. If it starts something, it returns what
// waits for that and gives its status.
func (s *session) handle(request *ssh.Request) (finish func() int, ok bool) {
	var text struct{ Value string }
	switch request.Type {
	case "pty-req":
		var wanted struct {
			Type          string
			Columns, Rows uint32
			Rest          []byte `ssh:"rest"`
		}
		ok = ssh.Unmarshal(request.Payload, &wanted) == nil
		s.terminalType = run.TerminalType(wanted.Type)
		s.size = pty.Winsize{Rows: uint16(wanted.Rows), Cols: uint16(wanted.Columns)}
		return nil, ok
	case "window-change":
		var size struct{ Columns, Rows, Width, Height uint32 }
		if ssh.Unmarshal(request.Payload, &size) != nil || s.terminal == nil {
			return nil, false
		}
		return nil, pty.Setsize(s.terminal, &pty.Winsize{Rows: uint16(size.Rows), Cols: uint16(size.Columns)}) == nil
	case "signal":
		ok = ssh.Unmarshal(request.Payload, &text) == nil && s.process != nil
		return nil, ok && s.process.Signal(unix.SignalNum("SIG"+text.Value)) == nil
	case "shell":
		finish = s.start()
	case "exec":
		if ssh.Unmarshal(request.Payload, &text) == nil {
			finish = s.start("-c", text.Value)
		}
	case "subsystem":
		if ssh.Unmarshal(request.Payload, &text) == nil && text.Value == "sftp" && !s.isStarted {
			s.isStarted = true
			finish = s.serveSFTP
		}
	}
	return finish, finish != nil
}

// exitAfter ignores its errors, which mean that the client has gone.
func (s *session) exitAfter(finish func() int) {
	status := struct{ Status uint32 }{uint32(finish())}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(status))
	_ = s.channel.Close()
}

// keptOpen leaves it to exitAfter to close a channel.
type keptOpen struct{ io.ReadWriter }

func (keptOpen) Close() error { return nil }

func (s *session) serveSFTP() int {
	server, err := sftp.NewServer(keptOpen{s.channel})
	if err == nil {
		err = server.Serve()
	}
	if err != nil {
		return s.fail(err)
	}
	return 0
}

func (s *session) fail(err error) int {
	fmt.Fprintf(s.channel.Stderr(), "quoll guest: %v\r\n", err)
	return 1
}

// start runs the user's shell. It returns nil if the session has something running already.
func (s *session) start(args ...string) (finish func() int) {
	if s.isStarted {
		return nil
	}
	s.isStarted = true
	user, err := run.LookUpUser(strconv.Itoa(os.Getuid()))
	if err != nil {
		return func() int { return s.fail(err) }
	}
	cmd := exec.Command(user.Shell(), args...)
	cmd.Env = append(os.Environ(), "SHELL="+user.Shell())
	if s.terminalType != "" {
		finish, err = s.startOnTerminal(cmd)
	} else {
		finish, err = s.startOnPipes(cmd)
	}
	if err != nil {
		return func() int { return s.fail(err) }
	}
	s.process = cmd.Process
	return finish
}

func (s *session) startOnPipes(cmd *exec.Cmd) (finish func() int, _ error) {
	cmd.Stdout, cmd.Stderr = s.channel, s.channel.Stderr()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe() // Otherwise Wait would wait for the client's next input.
	if err != nil {
		return nil, err
	}
	go func() {
		defer stdin.Close()
		_, _ = io.Copy(stdin, s.channel) // The command need not read it all.
	}()
	return func() int { return wait(cmd) }, cmd.Start()
}

func (s *session) startOnTerminal(cmd *exec.Cmd) (finish func() int, _ error) {
	cmd.Env = append(cmd.Env, "TERM="+s.terminalType)
	terminal, err := pty.StartWithSize(cmd, &s.size)
	if err != nil {
		return nil, err
	}
	s.terminal = terminal
	_ = run.UseUTF8(int(terminal.Fd()))                 // It works without.
	go func() { _, _ = io.Copy(terminal, s.channel) }() // The command need not read it all.
	return func() int {
		defer terminal.Close()
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			_, _ = io.Copy(s.channel, terminal) // A terminal ends with an error.
		}()
		status := wait(cmd)
		select {
		case <-drained:
		case <-time.After(drainTimeout):
		}
		return status
	}, nil
}

func wait(cmd *exec.Cmd) int {
	_ = cmd.Wait() // Its state says how it went.
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return int(run.ShellStatus(status))
}
