package config

import "quoll/cli/internal/config/setting"

// Toolchain has the settings that give a project its own tools.
type Toolchain struct{}

var toolchainSettings = setting.Table[Spec]{}
