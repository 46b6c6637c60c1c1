#!/bin/sh
exec curl -fsS --max-time 20 "${WEATHER_URL:-https://wttr.in/Madrid?format=3}"
