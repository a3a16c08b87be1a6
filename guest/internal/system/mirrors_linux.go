package system

import (
	"bytes"
	"errors"
	"log"
	"os"
)

const (
	npmConfigPath = runFolder + "/npmrc"

	// Cargo reads this from any directory, after the files nearer to it. No variable can name another.
	cargoConfigPath = "/.cargo/config.toml"
)

// ConfigureNPM puts settings below any user's or project's, and returns the variable that leads npm to them.
func ConfigureNPM(config string) ([]string, error) {
	if config == "" {
		return nil, nil
	}
	return []string{"NPM_CONFIG_GLOBALCONFIG=" + npmConfigPath},
		errors.Join(os.MkdirAll(runFolder, 0o755), os.WriteFile(npmConfigPath, []byte(config), 0o644))
}

// ConfigureCargo puts settings below any project's, or takes away those of an earlier boot. A file of the image's stays.
func ConfigureCargo(config string) {
	_, err := os.Lstat(cargoConfigPath)
	if err == nil && !wroteCargoConfig() {
		return
	}
	if config != "" {
		provide(cargoConfigPath, startMark+config)
	} else if err := os.Remove(cargoConfigPath); err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Print(err)
	}
}

func wroteCargoConfig() bool {
	text, err := os.ReadFile(cargoConfigPath)
	return err == nil && bytes.HasPrefix(text, []byte(startMark))
}
