package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestATemplateThatFailedIsTriedAgainLater(t *testing.T) {
	home := openWithKeyring(t)
	require.NoError(t, os.MkdirAll(home.templates(), 0o700))
	home.GiveUpTemplate("key", errors.New("the host was busy"))
	_, err := home.Template("key")
	require.ErrorIs(t, err, ErrNoTemplate)

	require.NoError(t, os.Chtimes(filepath.Join(home.templates(), "key"), time.Time{}, time.Now().Add(-retryAfter)))
	_, err = home.Template("key")
	require.ErrorIs(t, err, os.ErrNotExist)
}
