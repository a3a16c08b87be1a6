package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type common struct {
	Why string `toml:"why"`
}

type rule struct {
	common
	Host  string   `toml:"host"`
	Paths []string `toml:"paths"`
}

type sample struct {
	Name    string              `toml:"name"`
	List    []string            `toml:"list"`
	Rules   []rule              `toml:"rule"`
	Limit   *rule               `toml:"limit"`
	Headers map[string][]string `toml:"headers"`
	Skipped string              `toml:"-"`
	Bare    string
}

// agreesWithStrictMode compares the outline's unknown key with the decoder's.
func agreesWithStrictMode(t *testing.T, data []byte) {
	t.Helper()
	_, err := Decode("f", data, &sample{})
	strictErr := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&sample{})
	require.Equal(t, strictErr == nil, err == nil, "%q: %v, but the decoder says %v", data, err, strictErr)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](strictErr); ok {
		line, _ := unknown.Errors[0].Position()
		require.ErrorContains(t, err, fmt.Sprintf("f:%d: unknown key", line), "%q", data)
	}
}

func TestRandomFilesHaveTheDecodersUnknownKeys(t *testing.T) {
	lines := []string{
		`name = "a"`, `NAME = "a"`, `list = ["a",` + "\n" + `"b"]`, `[[rule]]`, `[limit]`, `[headers]`, `[other]`,
		`[[others]]`, `host = "h"`, `why = "w"`, `paths = []`, `limit.host = "h"`, `limit.port = 1`,
		`rule = [{host = "h"}, {why = "w"}]`, `rule = [{host = "h"},` + "\n" + `{port = 1}]`, `bare = "b"`,
		`skipped = "s"`, `"-" = "s"`, `common.why = "w"`, `headers = {a = ["b"]}`, `# comment`, ``,
		`"na\u006de" = "a"`, `[rule.inner]`, `name.inner = 1`,
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		var text strings.Builder
		for range random.IntN(6) {
			text.WriteString(lines[random.IntN(len(lines))] + "\n")
		}
		agreesWithStrictMode(t, []byte(text.String()))
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("name = 'a'\nrule = [{host = 'h', port = [[1]]}]\n[headers]\na = ['b']\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := Decode("f", data, &sample{})
		if err == nil && utf8.Valid(data) && !bytes.HasPrefix(data, []byte("\uFEFF")) {
			agreesWithStrictMode(t, data)
		}
	})
}

func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	file, err := Decode("f", []byte("[headers]\n"+numbered("k%d = []\n", maxEntries-1)), &sample{})
	require.NoError(t, err)
	assert.Equal(t, "f:5002", file.Where("headers.k5000", 0))
	const tooMany = "the file has more than 10000"
	for _, c := range []struct{ text, want string }{
		{"[headers]\n" + numbered("k%d = []\n", maxEntries), "f:10001: " + tooMany + " keys and list items"},
		{"list = [" + numbered("'%d',", maxEntries) + "]", "f:1: " + tooMany},
		{"headers = {" + numbered("k%d = [],", maxEntries) + "}", "f:1: " + tooMany},
		{"\n" + strings.Repeat("k", maxKeyLength+1) + " = 1", "f:2: a key is longer than 256 bytes"},
		{"[" + strings.Repeat("k.", maxDepth) + "k]", "f:1: tables are nested more than 16 deep"},
	} {
		_, err := Decode("f", []byte(c.text), &sample{})
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAValueOfTheWrongKindIsNamedInTheFilesTerms(t *testing.T) {
	keys := []Key{
		NewKey("text", func(string) {}),
		NewKey("list", func([]string) {}),
		NewTable("table", NewKey("on", func(bool) {}), NewKey("count", func(uint8) {})),
	}
	for text, want := range map[string]string{
		"text = 1":              "f:1: this value must be text in quotes",
		"list = 'a'":            `f:1: this value must be a list, such as ["a", "b"]`,
		"list = [\n'a',\n2]":    `f:3: this value must be a list, such as ["a", "b"]`,
		"[table]\non = 'yes'":   "f:2: this value must be true or false",
		"table = {count = 'a'}": "f:1: this value must be a whole number",
		"table = 1":             "f:1: this value must be a table",
		"[table]\nconut = 1":    `f:2: unknown key "table.conut"; did you mean "count"?`,
	} {
		_, err := DecodeKeys("f", []byte(text), keys...)
		assert.EqualError(t, err, want)
	}
}

func TestOnlyTheKeysThatAFileHasAreFound(t *testing.T) {
	found := map[string][]string{}
	key := func(name string) Key { return NewKey(name, func(list []string) { found[name] = list }) }
	_, err := DecodeKeys("f", []byte("A = ['1']\n[t]\nempty = []"),
		key("a"), key("absent"), NewTable("t", key("empty")))
	require.NoError(t, err)
	assert.Equal(t, map[string][]string{"a": {"1"}, "empty": {}}, found)
}

func TestUnknownKeysDoNotEachCostTheWholeFile(t *testing.T) {
	data := []byte(numbered("k%d = '"+strings.Repeat("v", 200)+"'\n", 2000))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Decode("f", data, &sample{})
	runtime.ReadMemStats(&after)
	assert.ErrorContains(t, err, `f:1: unknown key "k0"`)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(50*len(data)))
}
