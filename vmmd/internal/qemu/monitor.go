package qemu

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var errExited = errors.New("QEMU exited")

// A monitor speaks QMP. Its scanner bounds a line, since the guest may have taken QEMU over.
type monitor struct {
	lines   *bufio.Scanner
	encoder *json.Encoder
}

func newMonitor(conn io.ReadWriter) *monitor {
	return &monitor{lines: bufio.NewScanner(conn), encoder: json.NewEncoder(conn)}
}

func (m *monitor) read() (message, error) {
	if !m.lines.Scan() {
		return message{}, errExited
	}
	var msg message
	err := json.Unmarshal(m.lines.Bytes(), &msg)
	return msg, err
}

// send starts a command, and leaves its answer to whoever reads next.
func send[A any](m *monitor, command string, arguments A) error {
	if err := m.encoder.Encode(request[A]{Execute: command, Arguments: arguments}); err != nil {
		return errExited
	}
	return nil
}

// query runs a command and returns its answer. It skips events, so use it only before the guest has been set up.
func query[R, A any](m *monitor, command string, arguments A) (R, error) {
	var answer R
	if err := send(m, command, arguments); err != nil {
		return answer, err
	}
	for {
		msg, err := m.read()
		switch {
		case err != nil:
			return answer, err
		case msg.Error != nil:
			return answer, fmt.Errorf("QEMU refused %s: %s", command, msg.Error.Desc)
		case msg.Return != nil:
			err := json.Unmarshal(msg.Return, &answer)
			return answer, err
		}
	}
}

// execute is query for a command whose answer says nothing.
func execute[A any](m *monitor, command string, arguments A) error {
	_, err := query[json.RawMessage](m, command, arguments)
	return err
}
