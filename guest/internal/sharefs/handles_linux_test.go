package sharefs

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

func TestACallerFromBeforeARestartDoesNotOpenAFileTwice(t *testing.T) {
	const oldEpoch, epoch = 1, 2
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	hostEnd := os.NewFile(uintptr(fds[0]), "host")
	require.NoError(t, hostEnd.SetDeadline(time.Now().Add(time.Minute)))
	fsd := link.NewWire(hostEnd, filewire.MaxMessage)
	client, err := fsdclient.New(func() int { return fds[1] }, true)
	require.NoError(t, err)
	require.NoError(t, link.Send(fsd, files.NewRootHello, func(hello files.Hello) error {
		hello.SetEpoch(epoch)
		hello.SetMark(0x1122334455667788)
		return nil
	}))

	s := &share{client: client, hostLocks: filelocks.NewRegistry(client)}
	s.root = s.newNode()
	f := &file{node: s.root, handle: epoch<<32 | 1}
	go func() { client.CloseHandle(f.handleFor(oldEpoch)) }()

	first, err := link.Receive(fsd, files.ReadRootRequest)
	require.NoError(t, err)
	assert.Equal(t, files.Request_Which_close, first.Which())
}
