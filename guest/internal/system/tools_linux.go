package system

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"quoll/schemas/agent"
)

// NPMConfigName is the file in RunDir that ConfigureNPM writes.
const NPMConfigName = "npmrc"

const (
	gitConfigPath      = RunDir + "/gitconfig"
	shareGitConfigPath = RunDir + "/gitconfig-share"
	npmConfigPath      = RunDir + "/" + NPMConfigName

	// Cargo reads this from any directory, after the files nearer to it. No variable can name another.
	cargoConfigPath = "/.cargo/config.toml"
)

// shareGitConfig is for repositories in shares. Their indexes have the host's owners and inode numbers, for which git
// would otherwise read every file again.
const shareGitConfig = "[core]\n\tcheckStat = minimal\n"

// quoteGitDir makes a path a pattern that matches only itself, inside the quotes of a section's name.
var quoteGitDir = strings.NewReplacer(`\`, `\\\\`, `"`, `\"`, "*", `\\*`, "?", `\\?`, "[", `\\[`, "\n", "?").Replace

// ConfigureGit puts settings after the image's and before any user's, and returns the variable that leads git to them.
func ConfigureGit(config string, shares []agent.Share) ([]string, error) {
	if config == "" && len(shares) == 0 {
		return nil, nil
	}
	var text strings.Builder
	for _, share := range shares {
		fmt.Fprintf(&text, "[includeIf \"gitdir:%s/\"]\n\tpath = %s\n", quoteGitDir(share.Path), shareGitConfigPath)
	}
	text.WriteString("[include]\n\tpath = /etc/gitconfig\n" + config)
	err := errors.Join(
		writeFile(shareGitConfigPath, []byte(shareGitConfig)),
		writeFile(gitConfigPath, []byte(text.String())),
	)
	return []string{"GIT_CONFIG_SYSTEM=" + gitConfigPath}, err
}

// ConfigureNPM puts settings below any user's or project's, and returns the variable that leads npm to them.
func ConfigureNPM(config string) ([]string, error) {
	if config == "" {
		return nil, nil
	}
	err := writeFile(npmConfigPath, []byte(config))
	return []string{"NPM_CONFIG_GLOBALCONFIG=" + npmConfigPath}, err
}

// ConfigureCargo puts settings below any project's, or takes away those of an earlier boot.
// A file of the image's stays.
func ConfigureCargo(config string) {
	_, err := os.Lstat(cargoConfigPath)
	if err == nil && !wroteCargoConfig() {
		return
	}
	if config != "" {
		replaceFile(cargoConfigPath, startMark+config)
	} else if err := os.Remove(cargoConfigPath); err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Print(err)
	}
}

func wroteCargoConfig() bool {
	text, err := os.ReadFile(cargoConfigPath)
	return err == nil && bytes.HasPrefix(text, []byte(startMark))
}
