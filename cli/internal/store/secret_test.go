package store

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/zalando/go-keyring"
)

// openWithKeyring has the library's keyring in memory, so no bus is ever asked.
func openWithKeyring(t *testing.T) *Home {
	keyring.MockInit()
	for name, value := range map[string]string{"QUOLL_HOME": "", "XDG_DATA_HOME": t.TempDir(), "XDG_STATE_HOME": t.TempDir(), "DBUS_SESSION_BUS_ADDRESS": "disabled:"} {
		t.Setenv(name, value)
	}
	home, err := Open()
	require.NoError(t, err)
	return home
}

func requireValue(t *testing.T, home *Home, want string) {
	t.Helper()
	value, err := home.Secret("KEY")
	require.NoError(t, err)
	require.Equal(t, want, value)
}

func TestASecretMovesBetweenAFileAndTheKeyring(t *testing.T) {
	home := openWithKeyring(t)
	const firstFormat = `{"version": 1, "name": "KEY", "value": "made-up-old", "set": "2026-01-01T00:00:00Z"}`
	require.NoError(t, os.WriteFile(home.secretPath("KEY"), []byte(firstFormat), 0o600))
	requireValue(t, home, "made-up-old")

	for _, leave := range []func() error{
		func() error { _, err := home.SetSecret("KEY", "made-up-filed", InFile); return err },
		func() error { return home.RemoveSecret("KEY") },
	} {
		where, err := home.SetSecret("KEY", "made-up-new\r\n", Anywhere)
		require.NoError(t, err)
		assert.Equal(t, "your keyring", where)
		requireValue(t, home, "made-up-new")
		record, _ := os.ReadFile(home.secretPath("KEY"))
		assert.NotContains(t, string(record), "made-up")

		secrets, _ := home.Secrets()
		require.NoError(t, leave())
		_, err = keyring.Get(keyringService, secrets[0].Item)
		assert.ErrorIs(t, err, keyring.ErrNotFound)
	}
}

func TestAKeyringThatFailsLosesNothing(t *testing.T) {
	home := openWithKeyring(t)
	_, err := home.SetSecret("KEY", "made-up-first", Anywhere)
	require.NoError(t, err)
	keyring.MockInitWithError(errors.New("locked"))
	_, err = home.Secret("KEY")
	assert.ErrorContains(t, err, "unlock the keyring")
	assert.ErrorContains(t, home.RemoveSecret("KEY"), "still in the keyring")

	where, err := home.SetSecret("KEY", "made-up-second", Anywhere)
	require.NoError(t, err)
	assert.Contains(t, where, "KEY.json, which only you can read, since the keyring failed (locked)")
	_, err = home.SetSecret("KEY", "made-up-third", InKeyring)
	assert.ErrorContains(t, err, "--store file")
	requireValue(t, home, "made-up-second")
}

func TestQuollHomeHoldsItsOwnSecrets(t *testing.T) {
	home := openWithKeyring(t)
	t.Setenv("QUOLL_HOME", t.TempDir())
	where, err := home.SetSecret("KEY", "made-up", Anywhere)
	require.NoError(t, err)
	assert.Contains(t, where, "KEY.json")
}
