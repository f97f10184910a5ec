# May a session's ports be served at a URL? The shortest life applies, and a
# port must be in every list that is not empty.
package sluice.admission

previews contains object.remove(data.settings.previews, ["enabled"]) if {
	true in {data.settings.previews.enabled, input.server.development}
}
