package registries

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/config"
)

// The default index keeps its files on a second host.
const pipScript = `python3 -c '
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
for url in [options.index_url] + options.extra_index_urls:
    print("packages", url)
    if url.rstrip("/") == PyPI.simple_url:
        print("packages", "https://" + PyPI.file_storage_domain)
'`

const (
	pipIndexKey = "index-url"
	pipExtraKey = "extra-index-url"
)

func (h Host) readPip() (Settings, error) {
	values, err := h.readINI("=:", []string{"global", "install"},
		h.systemPath("etc/xdg/pip/pip.conf"), h.systemPath("etc/pip.conf"),
		homePath(".pip/pip.conf"), configPath("pip/pip.conf"), os.Getenv("PIP_CONFIG_FILE"))
	if err != nil {
		return Settings{}, err
	}
	var s Settings
	index := strings.TrimSpace(cmp.Or(os.Getenv("PIP_INDEX_URL"), values[pipIndexKey]))
	if index == "" {
		s.Unset = []Kind{Packages}
	}
	if err := h.addMirrorWithNetrc(&s, "pip", pipIndexKey, index); err != nil {
		return Settings{}, err
	}
	for extra := range strings.FieldsSeq(cmp.Or(os.Getenv("PIP_EXTRA_INDEX_URL"), values[pipExtraKey])) {
		if err := h.addMirrorWithNetrc(&s, "pip", pipExtraKey, extra); err != nil {
			return Settings{}, err
		}
	}
	if index != "" {
		s.FileURLs = h.pipFileURLs(s.Mirrors)
	}
	return s, nil
}

// pipFileURLs returns where the default index keeps its files, if that index is among the mirrors.
func (h Host) pipFileURLs(mirrors []config.Mirror) []string {
	builtIn := h.pipBuiltIn()
	if len(builtIn) == 0 {
		return nil
	}
	index, err := Origin(builtIn[0])
	if err != nil || !slices.ContainsFunc(mirrors, func(m config.Mirror) bool { return m.Grant == index }) {
		return nil
	}
	return builtIn[1:]
}

// pipBuiltIn returns the URLs of the default index of the host's pip, and of its files.
func (h Host) pipBuiltIn() []string {
	const program = "from pip._internal.models.index import PyPI as i; " +
		"print(i.simple_url, 'https://' + i.file_storage_domain)"
	return h.ask("python3", "-I", "-c", program)
}

func (h Host) pipDefaults(Kind) ([]string, error) { return h.pipBuiltIn(), nil }

func configurePip(guest *GuestConfig, mirrors []guestMirror) {
	var extras, plainHTTP []string
	for _, m := range mirrors {
		if m.Key == pipIndexKey {
			guest.Env = append(guest.Env, "PIP_INDEX_URL="+m.withLogin())
		} else {
			extras = append(extras, m.withLogin())
		}
		if u := webURL(m.Value); u != nil && u.Scheme == "http" {
			plainHTTP = append(plainHTTP, u.Host)
		}
	}
	if len(extras) > 0 {
		guest.Env = append(guest.Env, "PIP_EXTRA_INDEX_URL="+strings.Join(extras, " "))
	}
	if len(plainHTTP) > 0 {
		// Without this, pip would pass over an index that has no TLS.
		guest.Env = append(guest.Env, "PIP_TRUSTED_HOST="+strings.Join(plainHTTP, " "))
	}
}
