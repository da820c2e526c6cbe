"""Positions written in pos notation."""

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.records import pos


def points(text, rules):
    return [y * rules.width + x for x, y in pos.points(text) or ()]


def position(rules, own, other):
    return Game.from_stones(rules, points(own, rules), points(other, rules))


def black_to_move(rules, black, white):
    game = Game(rules)
    game.stones[points(black, rules)] = 1
    game.stones[points(white, rules)] = 2
    game.ply = 2
    return game
