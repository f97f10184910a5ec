package wire

// Places in a sandbox that has [Setup.Sudo].
const (
	// AgentDir holds what the agent gives to programs.
	AgentDir    = "/.sluice"
	SudoProgram = AgentDir + "/sudo"
	// RootDir names, in a listing, the folder that holds what has changed of the root.
	RootDir = "/"
)

// PlainOverlay is the [Setup.OverlayOptions] with which Linux keeps each change as a whole file at its own path.
const PlainOverlay = ",redirect_dir=off,metacopy=off,index=off"

// Home returns the real path of the home folder, to which [HomeDir] leads.
func Home(login string) string {
	if login == "" {
		return HomeDir
	}
	return "/home/" + login
}
