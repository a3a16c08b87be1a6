package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fromFile(t *testing.T, text string) (Spec, error) {
	path := filepath.Join(t.TempDir(), "vm.toml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	layer, err := ReadFile(path)
	if err != nil {
		return Spec{}, err
	}
	return Defaults().With(layer)
}

func TestRules(t *testing.T) {
	s, err := fromFile(t, `secret = ["KEY@api.test"]
		[secret_headers]
		KEY = ["x-token"]
		[[http]]
		host = "https://API.test/"
		methods = ["get"]
		paths = ["/v1//%61/**"]
		[[http]]
		name = "slow"
		host = "other.test:8443"
		per_minute = 5`)
	require.NoError(t, err)
	assert.Equal(t, []Rule{
		{Name: "rule 1", Origin: "api.test:443", Methods: []string{"GET"}, Paths: []string{"/v1/a/**"}},
		{Name: "slow", Origin: "other.test:8443", Methods: []string{}, Paths: []string{}, PerMinute: 5},
	}, s.Rules())
	assert.Equal(t, []SecretHeader{{"KEY", "X-Token"}}, s.SecretHeaders)
	assert.Equal(t, []string{"api.test:443", "other.test:8443"}, s.Grants())

	const first = "[[http]]\nhost = 'a.test'\nper_minute = 1\n[[http]]\n"
	for text, want := range map[string]string{
		first + "methods = ['GET']":                             "vm.toml:4: [[http]]: give it a host",
		first + "host = 'a.test'":                               "give it methods, paths or per_minute",
		first + "host = 'a.test'\nmethods = []":                 "methods is empty",
		first + "host = 'a.test'\nmethods = ['GET, POST']":      "is not a method",
		first + "host = 'a.test'\nmethod = ['GET']":             `unknown key "http.method"`,
		first + "host = 'a.test'\npaths = ['v1']":               "does not start with /",
		first + "host = 'a.test'\nper_minute = 0":               "leave it out for no limit",
		first + "host = '*.a.test'\nper_minute = 1":             "for one host",
		first + "host = 'http://a.test'\nper_minute = 1":        "only over HTTPS",
		"[secret_headers]\nKEY = ['X-Token']":                   "add --secret KEY@HOST",
		"[secret_query]\nKEY = ['key']":                         "secret_query names KEY",
		"[secret_query]\nKEY = ['?key=']":                       "vm.toml:2",
		"aws = ['a@b.test', 'c@b.test']":                        "one profile",
		"aws = ['a@b.test']\nenv = ['AWS_SECRET_ACCESS_KEY=x']": "leave out -e AWS_SECRET_ACCESS_KEY",
		"[secret_headers]\nKEY = ['host']":                      "vm.toml:2",
	} {
		_, err := fromFile(t, text)
		assert.ErrorContains(t, err, want)
	}
}
