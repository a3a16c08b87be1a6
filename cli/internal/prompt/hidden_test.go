package prompt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func typed(pieces ...string) *hiddenAnswer {
	answer := &hiddenAnswer{limit: 100}
	for _, piece := range pieces {
		answer.take([]byte(piece))
	}
	return answer
}

func TestAHiddenAnswerCanBeEdited(t *testing.T) {
	for input, want := range map[string]string{
		"key\r":                           "key\n",
		"keé\x7fy\r":                      "key\n",
		"\x7fwrong\x15key\x04":            "key",
		"one\rtwo":                        "one\ntwo",
		"a\x1b[D\r":                       "a\x1b[D\n",
		pasteStart + "\rkey\r" + pasteEnd: "\nkey\n",
		"\x1b" + pasteStart + "a\x7f" + pasteEnd + "\r": "\x1ba\x7f\n",
	} {
		answer := typed(input)
		got, err := answer.result()
		require.NoError(t, err)
		assert.True(t, answer.isOver(), "%q", input)
		assert.Equal(t, want, got)
	}
	_, err := typed(pasteStart + "a\x03").result()
	assert.ErrorIs(t, err, ErrInterrupted)
	_, err = typed(strings.Repeat("a", 101) + "\r").result()
	assert.ErrorContains(t, err, "over 100 bytes")
}

func TestAMarkedPasteIsReadToItsEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		paste := rapid.StringMatching(`[a-z\n ]{0,60}`).Draw(t, "paste")
		input := pasteStart + paste + pasteEnd
		cut := rapid.IntRange(0, len(input)-1).Draw(t, "cut")
		require.False(t, typed(input[:cut]).isOver())
		answer := typed(input[:cut], input[cut:], "\r")
		got, err := answer.result()
		require.NoError(t, err)
		require.True(t, answer.isOver())
		require.Equal(t, paste+"\n", got)
	})
}

func FuzzHiddenAnswer(f *testing.F) {
	f.Add(pasteStart+"a\rb"+pasteEnd+"\x7f\r", uint8(3))
	f.Fuzz(func(t *testing.T, input string, cut uint8) {
		at := min(int(cut), len(input))
		whole, parts := typed(input), typed(input[:at], input[at:])
		require.Equal(t, whole, parts)
		require.LessOrEqual(t, len(whole.text), whole.limit)
	})
}
