# shellcheck shell=bash
# The libraries that write the files which DLP must open.
if [ ! -e "$TOOLS/data-files/installed" ]; then
	/usr/bin/python3 -m venv "$TOOLS/data-files"
	"$TOOLS/data-files/bin/pip" install -q 'pandas==3.1.*' 'pyarrow==27.0.*' 'openpyxl==3.1.*' 'odfpy==1.4.*' \
		'matplotlib==3.11.*' 'reportlab==5.2.*' 'pypdf==7.4.*' 'msoffcrypto-tool==6.1.*' 'urllib3==2.8.*'
	touch "$TOOLS/data-files/installed"
fi
