package tools

// These are glibc's loader, and the first directory in which Debian's looks for libraries.
const (
	loaderPath    = "/lib/ld-linux-aarch64.so.1"
	librariesPath = "/lib/aarch64-linux-gnu"
)
