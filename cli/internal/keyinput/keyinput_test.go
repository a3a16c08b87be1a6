package keyinput

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const key = "made-up-Key_0123456789"

func readKey(input string) (string, error) {
	text, err := Read(strings.NewReader(input))
	if err != nil {
		return "", err
	}
	return Clean("it", text)
}

func TestAKeyComesOutOfAnyFileAsItWas(t *testing.T) {
	encodings := []encoding.Encoding{
		unicode.UTF8,
		unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	}
	around := rapid.StringOfN(rapid.RuneFrom([]rune(" \t\r\n\u00a0\u200b\u200e\u2060\ufeff\u3000")), 0, 5, -1)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.StringMatching(`[a-z][A-Za-z0-9_+/-]{8,80}={0,2}`).Draw(t, "key")
		cut := rapid.IntRange(0, len(want)).Draw(t, "cut")
		mark := rapid.SampledFrom([]string{"", "\u200b", "\u00ad"}).Draw(t, "mark")
		text := around.Draw(t, "before") + want[:cut] + mark + want[cut:] + around.Draw(t, "after")
		saved, err := rapid.SampledFrom(encodings).Draw(t, "encoding").NewEncoder().String(text)
		require.NoError(t, err)
		got, err := readKey(saved)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestOddKeysAndPasswordsAreKept(t *testing.T) {
	for _, text := range []string{
		"abcd efgh ijkl", "me@example.test:pässwörd£", `it's"fine`, "QUJD_RUZH==", "AKIA0:abc", "1234|abc", `{"a":"b"}`,
	} {
		got, err := readKey(text + "\n")
		require.NoError(t, err, text)
		assert.Equal(t, text, got)
	}
}

func TestWhatIsNotTheKeyAloneIsRefusedWithItsCause(t *testing.T) {
	for cause, texts := range map[string][]string{
		"is empty":           {"", "\ufeff\r\n"},
		"more than one line": {"made-up\n" + key, key + "\r# note", "made-up\u2028" + key},
		"UTF-16":             {"m\x00a\x00d\x00e\x00"},
		"not UTF-8":          {key + "\xa0"},
		"control character":  {key + "\x1a", key + "\x1b[D", "made-up\t" + key},
		"no-break space":     {"made-up\u00a0" + key, "made-up   " + key},
		"name of a variable": {"API_KEY=" + key, "export KEY=" + key, "$env:API_KEY = " + key, "API_KEY: " + key},
		"in quotes":          {`"` + key + `"`, "'" + key + "';", "“" + key + "”", "`" + key + "`", "<" + key + ">"},
		"Bearer":             {"Bearer " + key, "Authorization: token " + key, "x-api-key: " + key},
		"shortened":          {"made-up…6789", "made-up...6789", "made-up-****6789"},
		"typographic":        {"made–up", "ｍade-up"},
		"bytes":              {strings.Repeat("a", maxKey+1), key + strings.Repeat(" ", MaxInput) + "more"},
	} {
		for _, text := range texts {
			_, err := readKey(text)
			require.ErrorContains(t, err, cause, "%.40q", text)
			assert.NotContains(t, err.Error(), "made")
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add("\ufeff" + key + "\r\n")
	f.Add("\xff\xfem\x00")
	f.Fuzz(func(t *testing.T, input string) {
		got, err := readKey(input)
		if err != nil {
			return
		}
		require.True(t, got != "" && httpguts.ValidHeaderFieldValue(got))
		again, err := readKey(got)
		require.NoError(t, err)
		require.Equal(t, got, again)
	})
}
