// Package flow has the client and the server of a benchmark's transfer.
package flow

import (
	"encoding/binary"
	"errors"
	"net"
	"time"
)

// These are the directions of a transfer, as the client sees them.
const (
	Up   = "up"
	Down = "down"
)

func send(conn net.Conn, size int64) (err error) {
	for block := make([]byte, 128<<10); size > 0 && err == nil; size -= int64(len(block)) {
		_, err = conn.Write(block[:min(size, int64(len(block)))])
	}
	return err
}

func receive(conn net.Conn, size int64) (err error) {
	var n int
	for block := make([]byte, 128<<10); size > 0 && err == nil; size -= int64(n) {
		n, err = conn.Read(block)
	}
	return err
}

// move has whoever takes the bytes answer with one more, so both ends know that all have come.
func move(conn net.Conn, sending bool, size int64) error {
	defer conn.Close()
	if sending {
		if err := send(conn, size); err != nil {
			return err
		}
		return receive(conn, 1)
	}
	if err := receive(conn, size); err != nil {
		return err
	}
	return send(conn, 1)
}

// Client moves that many bytes, and closes the connection.
func Client(conn net.Conn, way string, size int64) error {
	order := size
	if way == Down {
		order = -size
	}
	if err := binary.Write(conn, binary.BigEndian, order); err != nil {
		return errors.Join(err, conn.Close())
	}
	return move(conn, way == Up, size)
}

// Serve returns how long a Client's bytes took.
func Serve(conn net.Conn) (time.Duration, error) {
	var order int64
	if err := binary.Read(conn, binary.BigEndian, &order); err != nil {
		return 0, errors.Join(err, conn.Close())
	}
	began := time.Now()
	err := move(conn, order < 0, max(order, -order))
	return time.Since(began), err
}
