package mux

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
)

func pair(t *testing.T, maxIncoming int) (opener, acceptor *Session) {
	t.Helper()
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	return New(near, Odd, 0), New(far, Even, maxIncoming)
}

func open(t *testing.T, opener, acceptor *Session) (near, far *Stream) {
	t.Helper()
	near, err := opener.Open()
	require.NoError(t, err)
	far, err = acceptor.Accept()
	require.NoError(t, err)
	return near, far
}

func TestAStalledStreamHoldsUpNoOther(t *testing.T) {
	opener, acceptor := pair(t, 2)
	stalled, _ := open(t, opener, acceptor)
	_, err := stalled.Write(make([]byte, firstWindow))
	require.NoError(t, err)
	require.NoError(t, stalled.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
	_, err = stalled.Write([]byte{0})
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	near, far := open(t, opener, acceptor)
	sent := make([]byte, 5*maxWindow+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = near.Write(sent)
		_ = near.CloseWrite()
	}()
	go func() {
		_, _ = io.Copy(far, far)
		_ = far.Close()
	}()
	echoed, err := io.ReadAll(near)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, echoed))
}

func TestOnlyACloseWithNoFinishIsAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opener, acceptor := pair(t, 3)
		resets := make(chan string, 3)

		near, far := open(t, opener, acceptor)
		far.OnReset(func() { resets <- "finished" })
		require.NoError(t, near.CloseWrite())
		require.NoError(t, near.Close())
		synctest.Wait()
		assert.Empty(t, resets)

		near, far = open(t, opener, acceptor)
		far.OnReset(func() { resets <- "watched before" })
		require.NoError(t, near.Close())
		assert.Equal(t, "watched before", <-resets)

		near, far = open(t, opener, acceptor)
		require.NoError(t, near.Close())
		synctest.Wait()
		far.OnReset(func() { resets <- "watched after" })
		assert.Equal(t, "watched after", <-resets)
	})
}

func TestALostWireIsNoEndOfFile(t *testing.T) {
	opener, acceptor := pair(t, 1)
	near, far := open(t, opener, acceptor)
	_, err := near.Write([]byte("part"))
	require.NoError(t, err)
	require.NoError(t, opener.Close())
	data, err := io.ReadAll(far)
	assert.Equal(t, "part", string(data))
	assert.ErrorIs(t, err, ErrLost)
}

func TestStreamsPastTheLimitAreClosed(t *testing.T) {
	opener, acceptor := pair(t, 1)
	_, first := open(t, opener, acceptor)
	extra, err := opener.Open()
	require.NoError(t, err)
	_, err = extra.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, first.Close())
	open(t, opener, acceptor)
}

func TestAPeerThatBreaksARuleLosesTheWire(t *testing.T) {
	for name, breach := range map[string]struct {
		stream uint32
		body   frameBody
	}{
		"opens a stream":       {2, openFrame},
		"sends without credit": {1, dataFrame(make([]byte, maxData))},
		"invents credit":       {1, creditFrame(maxData)},
	} {
		frame, err := new(builder).build(breach.stream, breach.body)
		require.NoError(t, err)
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		host := New(near, Odd, 0)
		_, err = host.Open()
		require.NoError(t, err)
		for range maxWindow/maxData + 1 {
			_, _ = far.Write(frame) // The host hangs up at some point.
		}
		_ = far.Close()
		assert.ErrorIs(t, host.Wait(), link.ErrMalformed, name)
	}
}
