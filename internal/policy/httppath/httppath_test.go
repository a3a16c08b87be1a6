package httppath

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var normalised = map[string]string{
	"/": "/", "/a/": "/a/", "//a///b": "/a/b", "/a/./b/../c": "/a/c", "/a/b/..": "/a/", "/../a": "/a",
	"/%61/%2e%2E/b": "/b",
	"/@a%2fb":       "/@a%2Fb", "/a...b/.c": "/a...b/.c", "/100%25": "/100%25", "/caf%c3%a9": "/caf%C3%A9",
	// Refused.
	"": "", "*": "", "/%": "", "/a/..%2fb": "", "/a%2F..%2Fb": "", "/a/..;x/b": "", "/a/..%3b/b": "",
	"/a/..%20/b": "", "/a/%252e%252e/b": "",
	"/a/%25%32%65": "", `/a\..\b`: "", "/a%5cb": "", "/a%00": "", "/a%0a": "",
}

func TestNormalise(t *testing.T) {
	for text, want := range normalised {
		got, err := Normalise(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ pattern, covered, not string }{
		{"/a", "/a /a?q", "/a/ /ab /A /b/a"},
		{"/a/*/c", "/a/b/c /a/b%20/c", "/a/c /a/b/b/c /a/b%2Fb/c"},
		{"/a/*.json", "/a/.json /a/b.json", "/a/bxjson /a/b/c.json"},
		{"/a/**", "/a /a/ /a/b/c /a/b%2Fc", "/ab /"},
		{"/**/z", "/z /a/b/z", "/az"},
		{"/café {x}/@a%2fb", "/caf%C3%A9%20%7Bx%7D/@a%2Fb", "/caf%C3%A9%20%7Bx%7D/@a/b"},
		{"/a?s=1", "/a?s=1", "/a /a?s=1&s=2"},
	} {
		p, err := Parse(c.pattern)
		require.NoError(t, err)
		again, err := Parse(p.String())
		require.NoError(t, err)
		matches := func(target string) bool {
			path, query, _ := strings.Cut(target, "?")
			return again.Matches(path, query)
		}
		for target := range strings.FieldsSeq(c.covered) {
			assert.True(t, matches(target), "%s: %s", c.pattern, target)
		}
		for target := range strings.FieldsSeq(c.not) {
			assert.False(t, matches(target), "%s: %s", c.pattern, target)
		}
	}
	for _, text := range []string{"", "a/b", "https://example.com/a", "/a**", "/a%"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

// FuzzNormalise holds that a server which decodes first, and then resolves dots, stays where the rule looked.
func FuzzNormalise(f *testing.F) {
	for text := range normalised {
		f.Add("/a" + text)
	}
	under, _ := Parse("/a/**")
	f.Fuzz(func(t *testing.T, text string) {
		normal, err := Normalise(text)
		if err != nil {
			return
		}
		again, _ := Normalise(normal)
		require.Equal(t, normal, again)
		if plain, _ := url.PathUnescape(normal); under.Matches(normal, "") {
			require.True(t, strings.HasPrefix(path.Clean(plain)+"/", "/a/"), normal)
		}
	})
}
