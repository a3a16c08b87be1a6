package run

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// stdio is init's ends of a command's streams.
type stdio struct {
	stdin   *os.File
	outputs []*os.File // by agent.Channel

	// With a terminal, stdin is the one output too.
	terminal bool
}

// newStdio also returns the command's own descriptors 0 to 2.
func newStdio(command agent.Command, user User) (*stdio, [3]*os.File, error) {
	s := &stdio{terminal: command.Terminal}
	var child [3]*os.File
	err := s.open(command, user, &child)
	if err != nil {
		closeAll(child[:]...)
		s.close()
	}
	return s, child, err
}

// open fills in both ends. With an error, it leaves those that it has opened for its caller to close.
func (s *stdio) open(command agent.Command, user User, child *[3]*os.File) error {
	if s.terminal {
		master, slave, err := openTerminal()
		if err != nil {
			return err
		}
		s.stdin = master
		s.outputs = []*os.File{master}
		*child = [3]*os.File{slave, slave, slave}
		s.resize(command.Rows, command.Columns)
	} else if err := s.openPipes(child); err != nil {
		return err
	}
	for _, file := range child {
		// The user must own it to open /dev/stdout.
		if err := file.Chown(int(user.UID), -1); err != nil {
			return err
		}
	}
	return nil
}

func (s *stdio) openPipes(child *[3]*os.File) error {
	var err error
	child[0], s.stdin, err = os.Pipe()
	if err != nil {
		return err
	}
	for fd := 1; fd <= 2; fd++ {
		reader, writer, err := os.Pipe()
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, reader)
		child[fd] = writer
	}
	return nil
}

// openTerminal keeps the master non-blocking, as draining it needs. creack/pty does not.
func openTerminal() (master, slave *os.File, _ error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("opening a terminal: %w", err)
	}
	master = os.NewFile(uintptr(fd), "terminal")
	slave, err = openSlave(fd)
	if err != nil {
		closeAll(master)
		return nil, nil, err
	}
	return master, slave, nil
}

func openSlave(master int) (*os.File, error) {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return nil, err
	}
	if err := UseUTF8(master); err != nil {
		return nil, err
	}
	return os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
}

// UseUTF8 has a terminal erase a whole character, and not one byte of it.
func UseUTF8(terminal int) error {
	settings, err := unix.IoctlGetTermios(terminal, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(terminal, unix.TCSETS, settings)
}

func (s *stdio) resize(rows, columns uint16) {
	withFD(s.stdin, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}) // A pipe has no size.
	})
}

func (s *stdio) signalForeground(signal unix.Signal) {
	withFD(s.stdin, func(fd int) {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && group > 1 {
			_ = unix.Kill(-int(group), signal) // It may just have ended.
		}
	})
}

func (s *stdio) close() {
	closeAll(s.stdin)
	closeAll(s.outputs...)
}

// withFD calls use with the file's descriptor, unless the file is closed.
func withFD(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// closeAll takes files that may be nil or closed already.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
