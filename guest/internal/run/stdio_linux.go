package run

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// stdio is our ends of a command's streams.
type stdio struct {
	stdin    *os.File
	outputs  []*os.File // by agent.Channel
	terminal bool       // then stdin is the one output too
}

func newStdio(command agent.Command, user User) (ours *stdio, theirs [3]*os.File, err error) {
	ours = &stdio{terminal: command.Terminal}
	if command.Terminal {
		ours.stdin, theirs[0], err = openTerminal()
		ours.outputs, theirs[1], theirs[2] = []*os.File{ours.stdin}, theirs[0], theirs[0]
		ours.resize(command.Rows, command.Columns)
	} else {
		var errs [3]error
		ours.outputs = make([]*os.File, 2)
		theirs[0], ours.stdin, errs[0] = os.Pipe()
		ours.outputs[0], theirs[1], errs[1] = os.Pipe()
		ours.outputs[1], theirs[2], errs[2] = os.Pipe()
		err = errors.Join(errs[:]...)
	}
	for _, file := range theirs {
		if err == nil {
			err = file.Chown(int(user.UID), -1) // So that the user can open /dev/stdout.
		}
	}
	if err != nil {
		closeAll(append(append(theirs[:], ours.stdin), ours.outputs...))
	}
	return ours, theirs, err
}

// openTerminal keeps the master non-blocking, as draining it needs. creack/pty does not.
func openTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("opening a terminal: %w", err)
	}
	master = os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	return master, slave, err
}

func (s *stdio) resize(rows, columns uint16) {
	control(s.stdin, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}) })
}

// control runs use on the file's descriptor, unless the file is closed.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
