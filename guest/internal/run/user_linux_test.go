package run

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzAccounts shows that any /etc/passwd gives only whole entries, with the name or id that was asked for.
func FuzzAccounts(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\r\nshort:x\n", "0")
	path := filepath.Join(f.TempDir(), "passwd")
	f.Fuzz(func(t *testing.T, file, key string) {
		require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
		if entry := findEntry(path, 7, key); entry != nil {
			require.True(t, len(entry) == 7 && (entry[0] == key || entry[2] == key))
		}
	})
}
