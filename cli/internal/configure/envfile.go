package configure

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quoll/internal/readfile"
)

var envFileLine = regexp.MustCompile(`^[A-Za-z_][\w.-]*(=[^\x00]*)?$`)

func readEnvFile(name string) ([]string, error) {
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if err != nil {
		return nil, err
	}
	return parseEnvFile(name, data)
}

// parseEnvFile reads a file as Docker does: a value is all the rest of its line, quotes too, and a bare name copies the
// user's variable if that is set. No error quotes a line, since it may hold a key.
func parseEnvFile(name string, data []byte) ([]string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	var variables []string
	for i, line := range strings.Split(string(data), "\n") {
		line = strings.TrimLeft(strings.TrimSuffix(line, "\r"), " \t")
		if line == "" || line[0] == '#' {
			continue
		}
		if !envFileLine.MatchString(line) {
			return nil, fmt.Errorf("%s:%d: write NAME=VALUE or NAME, with no `export` and no spaces", name, i+1)
		}
		if _, isSet := os.LookupEnv(line); isSet || strings.Contains(line, "=") {
			variables = append(variables, line)
		}
	}
	return variables, nil
}
