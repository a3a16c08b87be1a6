package store

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
)

func homeWithSentences(t *testing.T, sentences ...string) *Home {
	home, err := OpenAt(t.TempDir(), t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(home.trusted(), 0o700))
	record := trustRecord{Version: 1, Project: "/p", Sentences: sentences}
	require.NoError(t, Save(home, home.trustPath("/p"), record))
	return home
}

// The sentences are worded as the release that wrote version 1 worded them.
func TestTrustSentencesBecomeTheItemsOfTheSameSettings(t *testing.T) {
	const pem = "a certificate"
	settings := config.Spec{
		Shares:        []config.Share{{Host: "/my files", Guest: "/w", Mode: config.ReadWrite}},
		Allow:         []string{"example.com"},
		Resolve:       []string{"a.test=192.0.2.1"},
		Secrets:       []config.Secret{{Name: "KEY", Origin: "a.test:443"}},
		SecretHeaders: []config.SecretHeader{{Secret: "KEY", Header: "X-Key"}},
		HTTP: []config.Rule{
			{Name: `a "rule": one`, Origin: "a.test:443", Methods: []string{"GET", "PUT"}, PerMinute: 7},
			{Name: "two", Origin: "b.test:443", Paths: []string{"/a], b"}},
		},
		CAs:         []config.CA{{File: "/ca.pem", PEM: pem}},
		Hide:        []string{"a:"},
		Image:       "node:22",
		CPUs:        2,
		MemoryBytes: 4 << 30,
		Ask:         true,
		Process:     config.Process{Env: []string{"COPIED", "A=b: c", "B=d:"}, User: "0", TimeoutSeconds: 90},
	}
	home := homeWithSentences(t,
		`share "/my files:/w:rw": it can read and change this folder`,
		`allow example.com: it can send what it reads there`,
		`resolve a.test=192.0.2.1: that name leads to this address, even a private one`,
		`secret KEY@a.test:443: that host gets your real key`,
		`secret_headers KEY=X-Key: the real key goes in this header too`,
		`http a.test:443: it can make the requests of "a \"rule\": one": methods ["GET" "PUT"], paths [], `+
			`7 a minute (none of a kind is any)`,
		`http b.test:443: it can make the requests of "two": methods [], paths ["/a], b"], `+
			`0 a minute (none of a kind is any)`,
		fmt.Sprintf("ca /ca.pem: whoever has this CA (%.16x) can pose as a host that gets your key",
			sha256.Sum256([]byte(pem))),
		`hide a:: it cannot see these`,
		`env COPIED: it can read your own value of this`,
		`env "A=b: c"`,
		`env B=d:`,
		`image node:22`, `cpus 2`, `memory 4G`, `timeout 90`, `ask true`, `user 0`,
	)
	items, err := home.Trusted("/p")
	require.NoError(t, err)
	assert.ElementsMatch(t, config.Settings.Items(settings), items)

	require.NoError(t, home.SetTrusted("/p", items))
	record, err := Load[trustRecord](home.trustPath("/p"), trustVersion)
	require.NoError(t, err)
	assert.Equal(t, trustRecord{Version: 2, Project: "/p", Items: items}, record)
}

func TestADamagedTrustSentenceGrantsNothing(t *testing.T) {
	for _, sentence := range []string{"allow", `env "A`, "ca /ca.pem", "http a.test:443: it can"} {
		items, err := homeWithSentences(t, "cpus 2", sentence).Trusted("/p")
		assert.ErrorContains(t, err, "is damaged", sentence)
		assert.Empty(t, items)
	}
}

func TestAnyQuotedValueSurvivesTheTrustMigration(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("a :\"\\\n[]é")
	for range 1000 {
		value := make([]rune, random.IntN(12))
		for i := range value {
			value[i] = alphabet[random.IntN(len(alphabet))]
		}
		item, err := parseTrustSentence("hide " + strconv.QuoteToASCII(string(value)) + ": it cannot see these")
		require.NoError(t, err)
		require.Equal(t, setting.Item{Key: "hide", Value: string(value)}, item)
	}
}

func FuzzTrustSentence(f *testing.F) {
	f.Add(`env "A=b: c"`)
	f.Add(`ca /ca.pem: whoever has this CA (00ff) can pose as a host that gets your key`)
	f.Add(`http a.test:443: it can make the requests of "a": methods ["GET"], paths [], 7 a minute`)
	f.Fuzz(func(t *testing.T, sentence string) {
		item, err := parseTrustSentence(sentence)
		if err != nil {
			return
		}
		again, err := parseTrustSentence(config.Settings.Describe(item))
		require.NoError(t, err)
		require.Equal(t, item.Value, again.Value)
	})
}
