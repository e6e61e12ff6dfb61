"""Exports: releases as signed, static files, and the reading of other people's."""
