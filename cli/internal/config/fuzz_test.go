package config

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/policy/grant"
)

// FuzzSettings covers the parser of every flag, since a file has them all.
// What is accepted must be the same once it is stored.
func FuzzSettings(f *testing.F) {
	f.Add([]byte("\uFEFFimage = 'node:22'\r\ncpus = 2\nmemory = '2Gi'\nshare = ['.:/work:rw']\n" +
		"hide = ['./.env']\nallow = ['a.test', '@npm']\nresolve = ['a.test=10.0.0.1']\n" +
		"publish = [80, '[::1]:1:2/udp']\nsecret = ['K@a.test:8']\ngit = ['git@a.test:o/r.git:push']\n" +
		"volume = ['v:/v:ro']\nenv = ['A=1']\ntimeout = '1.5'\nuser = 0\nworkdir = '/w'\n" +
		"aws = ['p@s3.test']\ntoken-budget = '1.5M'\n[secret_query]\nK = ['key']\n" +
		"[secret_headers]\nK = ['x-k']\n[[http]]\nhost = 'a.test'\nmethods = ['get']\npaths = ['/a/*/**']\n" +
		"per_minute = 3"))
	name := filepath.Join(f.TempDir(), "quoll.toml")
	f.Fuzz(func(t *testing.T, data []byte) {
		layer, err := ParseFile(name, data)
		var s, stored Spec
		if err == nil {
			s, err = Defaults().With(layer)
		}
		if err != nil {
			require.NotEmpty(t, err.Error())
			return
		}
		text, err := json.Marshal(s)
		require.NoError(t, errors.Join(err, json.Unmarshal(text, &stored)))
		require.Empty(t, Differences(s, stored))
		require.NoError(t, stored.Check())
		_, err = grant.NewPolicy(s.Intercepted(), s.Resolve)
		require.NoError(t, err, "netd must be able to start")
	})
}
