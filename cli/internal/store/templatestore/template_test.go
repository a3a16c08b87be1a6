package templatestore

import (
	"errors"
	"fmt"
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

func TestOnlyAKeyThatIsMissedOftenEarnsATemplate(t *testing.T) {
	// earned misses so many keys in turn, and returns in which rounds the first of them earned one.
	earned := func(keys int) (rounds []int) {
		store := New(t.TempDir(), atomicfile.Writer{})
		for round := 1; round <= 25; round++ {
			for key := range keys {
				if store.NoteMissingTemplate(fmt.Sprint("key", key)) && key == 0 {
					rounds = append(rounds, round)
				}
			}
		}
		return rounds
	}
	require.Equal(t, []int{10, 20}, earned(1))
	require.Equal(t, []int{10, 20}, earned(maxTemplates-1))
	require.Empty(t, earned(maxTemplates), "they would only push each other out, and the template of every other VM")
}
