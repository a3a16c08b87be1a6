package secretstore

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/zalando/go-keyring"

	"quoll/cli/internal/store/atomicfile"
)

// openWithKeyring has the library's keyring in memory, so no bus is ever asked.
func openWithKeyring(t *testing.T) *Store {
	keyring.MockInit()
	t.Setenv("QUOLL_HOME", "")
	t.Setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
	return New(t.TempDir(), atomicfile.Writer{ScratchParent: t.TempDir()})
}

func requireValue(t *testing.T, store *Store, want string) {
	t.Helper()
	value, err := store.Secret("KEY")
	require.NoError(t, err)
	require.Equal(t, want, value)
}

func TestASecretMovesBetweenAFileAndTheKeyring(t *testing.T) {
	store := openWithKeyring(t)
	const firstFormat = `{"version": 1, "name": "KEY", "value": "made-up-old", "set": "2026-01-01T00:00:00Z"}`
	require.NoError(t, os.WriteFile(store.path("KEY"), []byte(firstFormat), 0o600))
	requireValue(t, store, "made-up-old")

	for _, leave := range []func() error{
		func() error {
			_, err := store.SetSecret("KEY", Entry{Value: "made-up-filed", Place: InFile})
			return err
		},
		func() error { return store.RemoveSecret("KEY") },
	} {
		where, err := store.SetSecret("KEY", Entry{Value: "made-up-new\r\n", Place: Anywhere})
		require.NoError(t, err)
		assert.Equal(t, "your keyring", where)
		requireValue(t, store, "made-up-new")
		record, err := os.ReadFile(store.path("KEY"))
		require.NoError(t, err)
		assert.NotContains(t, string(record), "made-up")

		secrets, err := store.Secrets()
		require.NoError(t, err)
		require.NoError(t, leave())
		_, err = keyring.Get(keyringService, secrets[0].Item)
		assert.ErrorIs(t, err, keyring.ErrNotFound)
	}
}

func TestAKeyringThatFailsLosesNothing(t *testing.T) {
	store := openWithKeyring(t)
	_, err := store.SetSecret("KEY", Entry{Value: "made-up-first", Place: Anywhere})
	require.NoError(t, err)
	keyring.MockInitWithError(errors.New("locked"))
	_, err = store.Secret("KEY")
	assert.ErrorContains(t, err, "unlock the keyring")
	assert.ErrorContains(t, store.RemoveSecret("KEY"), "still in the keyring")

	where, err := store.SetSecret("KEY", Entry{Value: "made-up-second", Place: Anywhere})
	require.NoError(t, err)
	assert.Contains(t, where, "KEY.json, which only you can read, since the keyring failed (locked)")
	_, err = store.SetSecret("KEY", Entry{Value: "made-up-third", Place: InKeyring})
	assert.ErrorContains(t, err, "--store file")
	requireValue(t, store, "made-up-second")
}

func TestQuollHomeHoldsItsOwnSecrets(t *testing.T) {
	store := openWithKeyring(t)
	t.Setenv("QUOLL_HOME", t.TempDir())
	where, err := store.SetSecret("KEY", Entry{Value: "made-up", Place: Anywhere})
	require.NoError(t, err)
	assert.Contains(t, where, "KEY.json")
}
