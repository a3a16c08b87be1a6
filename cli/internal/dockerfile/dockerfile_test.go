package dockerfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func imagesOf(text, target string, args ...string) ([]string, error) {
	file, err := Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	return file.Images(Options{Args: args, Target: target, Architecture: "amd64"})
}

var examples = []struct {
	text, target string
	args         []string
	want         string
}{
	{text: "from a\nRUN true", want: "a"},
	{text: "FROM scratch", want: ""},
	{text: "FROM --platform=$BUILDPLATFORM a AS one\nFROM unused\nFROM b\nCOPY --from=ONE /x /x", want: "b a"},
	{text: "FROM a AS one\nFROM b AS two\nFROM one", target: "two", want: "b"},
	{text: "FROM node AS node\nFROM node", want: "node"},
	{text: "FROM a\nFROM b\nCOPY --link --from=0 / /\nCOPY --from=\"c:1\" / /\nCOPY x --from=d", want: "b a c:1"},
	{text: "FROM a\nRUN --mount=type=cache,target=/c --mount=type=bind,from=b,target=/b make", want: "a b"},
	{text: "FROM a AS on-amd64\nFROM b AS on-arm64\nFROM on-${TARGETARCH}", want: "a"},
	{text: "ARG V=1 R=\"r.test\"\nARG I=$R/i:${V}\nFROM $I", args: []string{"V=2"}, want: "r.test/i:2"},
	{text: "FROM a${V}", args: []string{"V=undeclared"}, want: "a"},
	{text: "FROM a\nARG V=late\nFROM b$V", want: "b"},
	{text: "ARG E= V=x\nFROM ${E:-a}${E-no}${U-b}${V:+c}${U+no}'d'", want: "abcd"},
	{text: "ARG V=3.12.1\nFROM p:${V%.*}-${V%%.*}-${V#*.}-${V##*.}", want: "p:3.12-3-12.1-1"},
	{text: "ARG V=3.12.1\nFROM p:${V/./_}-${V//./}", want: "p:3_12.1-3121"},
	{text: "FROM \\\n # a comment\n\n a\nRUN echo \\\nFROM b", want: "a"},
	{text: "# escape=`\nFROM `\n a\nRUN dir c:\\\nFROM b", want: "b"},
	{text: "FROM a\nRUN cat <<-'ONE' <<TWO\nfrom x\n\tONE\nfrom y\nTWO\nCOPY --from=b / /", want: "a b"},
	{text: "FROM a\nRUN echo \"1 <<2\" $((1<<2))\nFROM b", want: "b"},
	{text: "# syntax=docker/dockerfile:1.7\nFROM a", want: "a"},
	{text: "# syntax=docker/dockerfile:1-labs\nFROM a", want: "docker/dockerfile:1-labs a"},
}

func TestImages(t *testing.T) {
	for _, c := range examples {
		for _, text := range []string{c.text, "\ufeff" + strings.ReplaceAll(c.text, "\n", "\r\n") + "\r\n"} {
			images, err := imagesOf(text, c.target, c.args...)
			require.NoError(t, err, text)
			assert.Equal(t, c.want, strings.Join(images, " "), text)
		}
	}
}

func TestWhatCannotBeBuiltIsNamed(t *testing.T) {
	var many string
	for i := range MaxImages {
		many += fmt.Sprintf("\nCOPY --from=i%d / /", i)
	}
	for text, want := range map[string]string{
		"":                              "no FROM",
		"F\x00R\x00O\x00M\x00":          "UTF-16",
		"\nFROM a b":                    "line 2: write FROM",
		"ARG I\nFROM $I":                "line 2: the image's name is empty",
		"FROM ${I":                      "a } is missing",
		"FROM ${I:?give it}":            "write FROM",
		"FROM ${I:?needed}":             "I is not set: needed",
		"FROM a\nCOPY --from=3 / /":     "no stage 3",
		"FROM a" + many:                 "at most 13 images",
		strings.Repeat("FROM a\n", 257): "at most 256 stages",

		"ARG A=a\n" + strings.Repeat("ARG A=$A$A\n", 64): "more than 4096 bytes",
		"FROM " + strings.Repeat("${A:-", 100):           "more than 16 deep",
	} {
		_, err := imagesOf(text, "")
		assert.ErrorContains(t, err, want, text)
	}
	_, err := imagesOf("FROM a", "missing")
	assert.ErrorContains(t, err, `no stage named "missing"`)
}

func TestTheStableFrontendGivesWayAndOtherDirectivesStillCount(t *testing.T) {
	file, err := Parse([]byte("# syntax=docker/dockerfile:1\n# escape=`\n# check=error=true\nFROM a"))
	require.NoError(t, err)
	assert.Equal(t, "# escape=`\n# check=error=true\n#\nFROM a", file.Text)
}

func TestTheImagesAreThoseThatTheLastStageReaches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		var needs [][]string
		gap := rapid.SampledFrom([]string{" ", "\t ", " \\\n", " \\ \n# FROM comment\n\n"})
		for i := range rapid.IntRange(1, MaxImages).Draw(t, "stages") {
			own := []string{fmt.Sprint("image", i)}
			base := own[0]
			if parent := rapid.IntRange(-1, i-1).Draw(t, "parent"); parent >= 0 {
				base, own = fmt.Sprint("s", parent), needs[parent]
			}
			fmt.Fprintf(&text, "FROM%s%s AS s%d\nRUN <<END\nFROM script\nEND\n", gap.Draw(t, "gap"), base, i)
			if source := rapid.IntRange(-1, i-1).Draw(t, "source"); source >= 0 {
				fmt.Fprintf(&text, "COPY%s--from=s%d / /\n", gap.Draw(t, "gap"), source)
				own = slices.Concat(own, needs[source])
			}
			needs = append(needs, slices.Compact(slices.Sorted(slices.Values(own))))
		}
		images, err := imagesOf(text.String(), "")
		require.NoError(t, err)
		require.ElementsMatch(t, needs[len(needs)-1], images, text.String())
	})
}

func FuzzImages(f *testing.F) {
	for _, c := range examples {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse([]byte(text))
		if err != nil {
			return
		}
		require.Equal(t, strings.Count(text, "\n"), strings.Count(file.Text, "\n"), "BuildKit names lines by number")
		if images, err := file.Images(Options{}); err == nil {
			require.LessOrEqual(t, len(images), MaxImages)
			require.NotContains(t, images, "")
		}
	})
}
