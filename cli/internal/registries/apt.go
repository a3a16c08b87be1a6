package registries

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const aptScript = `{
  apt-get update --print-uris | cut -d "'" -f 2
  cat /etc/apt/mirrors/* /etc/apt/apt-mirrors.txt | cut -f 1
} | sed 's/^/packages /'`

var (
	aptLine     = regexp.MustCompile(`(?m)^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?(\S+)`)
	aptURIs     = regexp.MustCompile(`(?mi)^URIs:(.*(?:\n[ \t].*)*)`)
	aptDisabled = regexp.MustCompile(`(?mi)^Enabled:\s*no\b`)
	aptComment  = regexp.MustCompile(`(?m)^#.*\n?`)
	emptyLine   = regexp.MustCompile(`\n\s*\n`)
	mirrorLine  = regexp.MustCompile(`(?m)^https?://\S+`)
)

// readApt finds no mirror: the host's sources are for its own distribution, which need not be the image's.
func (Host) readApt() (Settings, error) { return Settings{Unset: []Kind{Packages}}, nil }

// aptDefaults returns the host's sources.
func (h Host) aptDefaults(Kind) (urls []string, err error) {
	paths, _ := filepath.Glob(h.systemPath("etc/apt/sources.list.d/*")) // A malformed path matches nothing.
	for _, path := range append([]string{h.systemPath("etc/apt/sources.list")}, paths...) {
		if kind := filepath.Ext(path); kind != ".list" && kind != ".sources" {
			continue
		}
		data, err := h.Read(path)
		if err != nil {
			return nil, err
		}
		urls = append(urls, aptSources(string(data))...)
	}
	for _, text := range urls {
		if list, isList := strings.CutPrefix(text, "mirror+file:"); isList {
			data, err := h.Read(h.systemPath(list))
			if err != nil {
				return nil, err
			}
			urls = append(urls, mirrorLine.FindAllString(string(data), -1)...)
		}
	}
	return urls, nil
}

// aptSources returns the URLs in a file, which may have either of apt's two formats.
func aptSources(file string) (urls []string) {
	for _, stanza := range emptyLine.Split(aptComment.ReplaceAllString(file, ""), -1) {
		if aptDisabled.MatchString(stanza) {
			continue
		}
		oneLine := aptLine.FindAllStringSubmatch(stanza, -1)
		deb822 := aptURIs.FindAllStringSubmatch(stanza, -1)
		for _, found := range slices.Concat(oneLine, deb822) {
			urls = append(urls, strings.Fields(found[1])...)
		}
	}
	return urls
}
