package config

import (
	"errors"
	"fmt"
	"maps"
	"os"

	"quoll/cli/internal/config/httprule"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
)

// fileVersion is the newest format of a -f file.
const fileVersion = 1

// maxCAs bounds the files that one layer has us read.
const maxCAs = 32

// A Layer is the settings of one file, or of the flags, as they were typed.
type Layer struct {
	setting.Layer

	// Only a file has these tables.
	http          []httprule.Table
	secretHeaders map[string][]string
	secretQuery   map[string][]string
}

// NewLayer returns a layer that has a copy of the values, as if they had been given as flags.
func NewLayer(values setting.Values) Layer {
	own := setting.Values{}
	maps.Copy(own, values)
	return Layer{Layer: setting.Layer{Values: own}}
}

// ReadFile reads a -f file.
func ReadFile(name string) (Layer, error) {
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if err != nil {
		return Layer{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	return ParseFile(name, data)
}

// ParseFile is ReadFile, for what has been read already.
func ParseFile(name string, data []byte) (Layer, error) {
	layer := NewLayer(nil)
	keys := append(Settings.FileKeys(layer.Values),
		tomlfile.NewKey("http", func(tables []httprule.Table) { layer.http = tables }),
		tomlfile.NewKey("secret_headers", func(table map[string][]string) { layer.secretHeaders = table }),
		tomlfile.NewKey("secret_query", func(table map[string][]string) { layer.secretQuery = table }),
	)
	const advice = "the keys are the long flags of `quoll run --help`, command, [secret_headers], [secret_query], " +
		"and [[http]] with host, methods, paths, per_minute and name"
	file, err := decodeFile(name, data, keys, advice)
	if err != nil {
		return Layer{}, err
	}
	layer.File = &file
	return layer, nil
}

// ReadSettings reads the user's defaults for new VMs, if there are any. None of them can give a guest anything.
func ReadSettings(name string) (Layer, error) {
	layer := NewLayer(nil)
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return layer, nil
	}
	if err != nil {
		return Layer{}, err
	}
	hypervisor := tomlfile.NewKey("hypervisor", func(text string) { layer.Values[KeyHypervisor] = []string{text} })
	const advice = "its one setting is hypervisor; keep others in a file that you name with -f"
	file, err := decodeFile(name, data, []tomlfile.Key{hypervisor}, advice)
	if err != nil {
		return Layer{}, err
	}
	layer.File = &file
	return layer, nil
}

// decodeFile reads a file that may have a version beside the keys. The advice is for one that is malformed.
func decodeFile(name string, data []byte, keys []tomlfile.Key, advice string) (tomlfile.File, error) {
	version := fileVersion
	keys = append(keys, tomlfile.NewKey("version", func(given int) { version = given }))
	file, err := tomlfile.DecodeKeys(name, data, keys...)
	if err != nil {
		return file, hint.Wrap(err, advice)
	}
	return file, file.CheckVersion(version, fileVersion)
}

// Part resolves a layer by itself.
func (l Layer) Part() (Spec, error) {
	var part Spec
	err := l.apply(&part)
	return part, err
}

func (l Layer) apply(s *Spec) error {
	if len(l.Values[KeyCA]) > maxCAs {
		return l.Blame(KeyCA, fmt.Errorf("name at most %d files; one file can hold many certificates", maxCAs))
	}
	if err := Settings.Apply(s, l.Layer); err != nil {
		return err
	}
	if err := l.addRules(s); err != nil {
		return err
	}
	if err := l.addSecretHeaders(s); err != nil {
		return err
	}
	return l.addSecretQuery(s)
}
