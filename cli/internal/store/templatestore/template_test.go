package templatestore

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/store/atomicfile"
)

func TestATemplateThatFailedIsTriedAgainLater(t *testing.T) {
	store := New(t.TempDir(), atomicfile.Writer{ScratchParent: t.TempDir()})
	store.GiveUpTemplate("key", errors.New("the host was busy"))
	_, err := store.Template("key")
	require.ErrorIs(t, err, ErrNoTemplate)

	require.NoError(t, os.Chtimes(store.path("key"), time.Time{}, time.Now().Add(-retryAfter)))
	_, err = store.Template("key")
	require.ErrorIs(t, err, os.ErrNotExist)
}
