package readfile

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// openTimeout is how long a named pipe may go without a writer.
	openTimeout = 3 * time.Second
	// pipeTimeout is how long a pipe may take to end. Its writer may be asking for a password.
	pipeTimeout = 30 * time.Second
)

// InterruptedError says that a signal ended the wait for a pipe.
type InterruptedError struct{ Signal os.Signal }

func (e *InterruptedError) Error() string { return e.Signal.String() }

// FileOrPipe reads a path that the user chose, which may be a pipe, as in `-f <(command)`.
func FileOrPipe(path string, limit int64) ([]byte, error) {
	if !mayBlock(path) {
		return Regular(path, limit)
	}
	file, err := OpenFileOrPipe(path)
	if err != nil {
		return nil, err
	}
	timeoutErr := fmt.Errorf("%s did not end within %s; write it to a file first", path, pipeTimeout)
	return await(pipeTimeout, timeoutErr, func() ([]byte, error) {
		defer file.Close()
		return whole(file, limit)
	})
}

// OpenFileOrPipe is os.Open, except that it gives up on a named pipe that nothing writes to.
func OpenFileOrPipe(path string) (*os.File, error) {
	open := func() (*os.File, error) { return os.OpenFile(path, os.O_RDONLY|syscall.O_NOCTTY, 0) }
	if !mayBlock(path) {
		return open()
	}
	timeoutErr := fmt.Errorf("nothing opened %s for writing within %s; start its writer first, or use a regular file",
		path, openTimeout)
	return await(openTimeout, timeoutErr, open)
}

func mayBlock(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// await leaves work behind if it is late or interrupted, since nothing can cancel an open. It
// watches for signals itself, because the caller may be catching them until this returns.
func await[T *os.File | []byte](timeout time.Duration, timeoutErr error, work func() (T, error)) (T, error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := work()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case received := <-signals:
		return nil, &InterruptedError{received}
	case <-time.After(timeout):
		return nil, timeoutErr
	}
}
