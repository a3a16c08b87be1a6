package sharefs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

func TestACallerFromBeforeARestartDoesNotOpenAFileTwice(t *testing.T) {
	h, l := newHost(t, time.Minute)
	const old, current, handle = 1, 2, 2<<32 | 1
	s := &share{host: newClient(l, &follower{})}
	s.root = s.newNode(false)
	h.say(h.hello(current, testMark))
	f := &file{node: s.root, handle: handle}
	go func() { s.host.close(f.current(old)) }()
	first, err := link.Receive(wireOver(h.hear()), files.ReadRootRequest)
	require.NoError(t, err)
	assert.Equal(t, files.Request_Which_close, first.Which())
}
