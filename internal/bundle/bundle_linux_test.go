package bundle

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestALinkSwappedInDuringACopyIsNotFollowed(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"outside/file":     "canary",
		"tree/folder/file": "text",
		"tree/file":        "text",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
	require.NoError(t, os.Symlink("../outside", "folder"))
	require.NoError(t, os.Symlink("../outside/file", "file"))
	var stop atomic.Bool
	var swapper sync.WaitGroup
	swapper.Go(func() {
		for i := 0; !stop.Load(); i++ {
			name := []string{"folder", "file"}[i%2]
			_ = unix.Renameat2(unix.AT_FDCWD, name, unix.AT_FDCWD, "tree/"+name, unix.RENAME_EXCHANGE)
		}
	})
	defer swapper.Wait()
	defer stop.Store(true)
	copied := 0
	for range 5000 {
		var stream bytes.Buffer
		if (Source{unix.AT_FDCWD, "tree"}).Pack(&stream, nil) == nil {
			copied++
		}
		require.False(t, bytes.Contains(stream.Bytes(), []byte("canary")))
	}
	assert.Positive(t, copied)
}
