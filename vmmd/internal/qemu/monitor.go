package qemu

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A monitor speaks QMP. Its scanner bounds a line, since QEMU may be the guest's by now.
type monitor struct {
	lines   *bufio.Scanner
	encoder *json.Encoder
}

// A message is a greeting, an answer or an event.
type message struct {
	QMP struct {
		Version struct{ QEMU version }
	}
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Reason string }
}

type version struct{ Major, Minor int }

func (v version) atLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

var errExited = errors.New("QEMU exited")

func newMonitor(conn io.ReadWriter) *monitor {
	return &monitor{bufio.NewScanner(conn), json.NewEncoder(conn)}
}

func (m *monitor) read() (msg message, err error) {
	if !m.lines.Scan() {
		return msg, errExited
	}
	return msg, json.Unmarshal(m.lines.Bytes(), &msg)
}

// send starts a command, and leaves its answer to whoever reads next.
func send[A any](m *monitor, command string, arguments A) error {
	request := struct {
		Execute   string `json:"execute"`
		Arguments A      `json:"arguments"`
	}{command, arguments}
	if m.encoder.Encode(request) != nil {
		return errExited
	}
	return nil
}

// execute runs a command and returns its answer. It passes over events, so use it before the guest runs.
func execute[A any](m *monitor, command string, arguments A) (json.RawMessage, error) {
	if err := send(m, command, arguments); err != nil {
		return nil, err
	}
	for {
		switch msg, err := m.read(); {
		case err != nil:
			return nil, err
		case msg.Error != nil:
			return nil, fmt.Errorf("QEMU refused %s: %s", command, msg.Error.Desc)
		case msg.Return != nil:
			return msg.Return, nil
		}
	}
}
