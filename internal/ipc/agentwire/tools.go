package agentwire

// ToolsDir is where the guest mounts each tool, under its name.
const ToolsDir = "/run/quoll/tools"

// DockerTool names the tool that has the Docker engine.
const DockerTool = "docker"

// DockerDataDir is where that engine keeps its images and containers.
const DockerDataDir = "/var/lib/docker"

// DockerLog has what that engine has printed.
const DockerLog = "/run/quoll/docker.log"
