package usersetup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/config"
	"quoll/internal/readfile"
	"quoll/internal/settingsfile"
)

// This file reads and writes each agent's list of MCP servers.

// A Server is an MCP server. It has either a URL or a command.
type Server struct {
	Name string

	URL     string
	UsesSSE bool
	// Headers may name variables, as ${NAME}.
	Headers map[string]string

	Command string
	Args    []string
	Env     map[string]string
}

// A listedServer has the fields of every agent's form. Claude Code and Gemini CLI share most, and Codex has its own.
type listedServer struct {
	Type    string            `json:"type,omitempty"`
	URL     string            `json:"url,omitempty"`
	HTTPURL string            `json:"httpUrl,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`

	HTTPHeaders     map[string]string `json:"http_headers,omitempty"`
	HeaderVariables map[string]string `json:"env_http_headers,omitempty"`
	BearerVariable  string            `json:"bearer_token_env_var,omitempty"`
}

type serverList struct {
	Servers      map[string]listedServer `json:"mcpServers,omitempty"`
	CodexServers map[string]listedServer `json:"mcp_servers,omitempty"`

	// Projects has Claude Code's servers for single folders.
	Projects map[string]serverList `json:"projects,omitempty"`
}

func (s Source) serversPath() string {
	if s.Preset.MCP == agentpreset.ClaudeMCP {
		return filepath.Join(cmp.Or(os.Getenv(s.Preset.OwnDirVariable), os.Getenv("HOME")), ".claude.json")
	}
	path, _ := s.place(s.Preset.Settings)
	return path
}

// Servers returns the user's MCP servers by name. A list that lies in the project does not count, since the agent
// could send a key elsewhere by changing it.
func (s Source) Servers() (map[string]Server, error) {
	path, err := filepath.EvalSymlinks(s.serversPath())
	_, isInProject := config.Within(s.Project, path)
	if s.Preset.MCP == "" || errors.Is(err, fs.ErrNotExist) || isInProject {
		return nil, nil
	}
	var list serverList
	if err == nil {
		list, err = readServerList(s.serversPath())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the MCP servers in %s: %w", s.serversPath(), err)
	}
	servers := map[string]Server{}
	for _, part := range []map[string]listedServer{list.Servers, list.CodexServers, list.Projects[s.Project].Servers} {
		for name, listed := range part {
			servers[name] = listed.server(name, s.Preset.MCP)
		}
	}
	return servers, nil
}

// readServerList passes TOML through JSON, so that one type serves both.
func readServerList(path string) (list serverList, _ error) {
	data, err := readfile.Regular(path, maxFile)
	if err != nil {
		return list, err
	}
	table, err := settingsfile.Parse(path, data)
	if err != nil {
		return list, err
	}
	if data, err = json.Marshal(table); err != nil || json.Unmarshal(data, &list) != nil {
		return list, errors.New("a server's settings are not of the types that the agent takes")
	}
	return list, nil
}

func (l listedServer) server(name, format string) Server {
	s := Server{Name: name, URL: cmp.Or(l.HTTPURL, l.URL), Command: l.Command, Args: l.Args, Env: l.Env}
	s.UsesSSE = l.Type == "sse" || format == agentpreset.GeminiMCP && l.Type == "" && l.HTTPURL == ""
	s.Headers = map[string]string{}
	maps.Copy(s.Headers, l.Headers)
	maps.Copy(s.Headers, l.HTTPHeaders)
	for header, variable := range l.HeaderVariables {
		s.Headers[header] = "${" + variable + "}"
	}
	if l.BearerVariable != "" {
		s.Headers["Authorization"] = "Bearer ${" + l.BearerVariable + "}"
	}
	return s
}

// listed is the reverse of server, for a Server as Prepare returns it.
func (s Server) listed(format string) listedServer {
	l := listedServer{URL: s.URL, Command: s.Command, Args: s.Args, Env: s.Env}
	switch {
	case s.URL == "":
	case format == agentpreset.CodexMCP:
		l.HTTPHeaders, l.HeaderVariables = map[string]string{}, map[string]string{}
		for header, value := range s.Headers {
			switch scheme, variable, hasVariable := strings.Cut(strings.TrimSuffix(value, "}"), "${"); {
			case !hasVariable:
				l.HTTPHeaders[header] = value
			case scheme == "":
				l.HeaderVariables[header] = variable
			default:
				l.BearerVariable = variable
			}
		}
	case s.UsesSSE:
		l.Type, l.Headers = "sse", s.Headers
	default:
		l.Type, l.Headers = "http", s.Headers
	}
	return l
}

// addServers gives Claude Code a file of its own, and the others a part of their settings.
func (g *gatherer) addServers(servers []Server, settings settingsfile.Table) error {
	if len(servers) == 0 {
		return nil
	}
	listed := map[string]listedServer{}
	for _, s := range servers {
		listed[s.Name] = s.listed(g.Preset.MCP)
	}
	list := serverList{Servers: listed}
	if g.Preset.MCP == agentpreset.CodexMCP {
		list = serverList{CodexServers: listed}
	}
	data, err := json.Marshal(list)
	if err != nil {
		return err
	}
	table, err := settingsfile.Parse("servers.json", data)
	if err != nil {
		return err
	}
	if g.Preset.MCP == agentpreset.ClaudeMCP {
		return g.addTable("quoll-mcp.json", table, "")
	}
	maps.Copy(settings, table)
	return nil
}
